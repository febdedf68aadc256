/** RDMA for the JVM: verbs, stateful verbs calls, a connection manager and endpoints. */
module io.verbena {
    requires static transitive org.jspecify;
    requires static jdk.jfr;
    requires jdk.unsupported;

    exports io.verbena;
}
