/** RDMA for the JVM: verbs, stateful verbs calls and a connection manager. */
module io.verbena {
    requires static transitive org.jspecify;
    requires jdk.unsupported;

    exports io.verbena;
}
