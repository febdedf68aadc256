/** RDMA for the JVM: verbs, stateful verbs calls, a connection manager, endpoints and sockets. */
module io.verbena {
    // Were this transitive, no module could compile against Verbena without that jar.
    requires static org.jspecify;
    requires static jdk.jfr;
    requires jdk.unsupported;

    exports io.verbena;
}
