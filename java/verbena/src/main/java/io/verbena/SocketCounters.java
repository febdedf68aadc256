package io.verbena;

import io.verbena.internal.jni.Native;
import io.verbena.internal.socket.SocketContext;

/** What all of Verbena's sockets in this process had done when {@link RdmaSockets#counters} was called. */
public final class SocketCounters {
    private final long rdmaConnections = SocketContext.RDMA_CONNECTIONS.sum();
    private final long tcpConnections = SocketContext.TCP_CONNECTIONS.sum();
    private final long[] bytes = Native.streamTotals();

    SocketCounters() {}

    /** Returns how many sockets have connected or been accepted over RDMA. */
    public long rdmaConnections() {
        return rdmaConnections;
    }

    /** Returns how many have over TCP. */
    public long tcpConnections() {
        return tcpConnections;
    }

    /** Returns the bytes that have been sent over RDMA. */
    public long rdmaBytesSent() {
        return bytes[0];
    }

    /** Returns the bytes that have arrived over RDMA. */
    public long rdmaBytesReceived() {
        return bytes[1];
    }

    @Override
    public String toString() {
        return "%s connections over TCP and %s over RDMA, which sent %s bytes and received %s"
                .formatted(tcpConnections, rdmaConnections, rdmaBytesSent(), rdmaBytesReceived());
    }
}
