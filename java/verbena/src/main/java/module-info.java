/** RDMA for the JVM: verbs, stateful verbs calls, a connection manager, endpoints and sockets. */
module io.verbena {
    requires static transitive org.jspecify;
    requires static jdk.jfr;
    requires jdk.unsupported;

    exports io.verbena;
}
