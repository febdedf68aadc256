package io.verbena;

import io.verbena.internal.jni.Abi;
import io.verbena.internal.jni.Native;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.HashSet;
import java.util.Objects;
import java.util.Set;

/**
 * A port's membership of an IP multicast group, through the connection manager ({@code rdma_join_multicast}). Threads
 * may share one.
 *
 * <p>Make a datagram queue pair with the default queue key on its {@link #device()} and {@link #port()}. To receive,
 * {@linkplain #attach attach} that. To send, {@linkplain QueuePair#createAddressHandle(MulticastGroup) make an address
 * handle}; a queue pair that is attached hears its own datagrams.
 */
public final class MulticastGroup implements AutoCloseable {
    final Connection join;
    private final Route route;
    private final boolean isSendOnly;
    private final Set<QueuePair> attached = new HashSet<>();
    private boolean closed;

    private MulticastGroup(InetAddress group, RouteOptions options, int purpose)
            throws RdmaException, InterruptedException {
        join = Connection.resolve(
                new InetSocketAddress(Objects.requireNonNull(group, "group"), 0), options.purpose(purpose));
        route = new Route(Native.destination(join.handle));
        isSendOnly = purpose == Abi.PURPOSE_JOIN_TO_SEND;
    }

    /**
     * Joins a group. The options' source address or device decides the device. With neither it is an RDMA device that
     * has an address of the group's family, or else the embedded one.
     *
     * @throws NoRdmaRouteException if there is no such device, or its port is not active
     * @throws RdmaTimeoutException if the time runs out
     */
    public static MulticastGroup join(InetAddress group, RouteOptions options)
            throws RdmaException, InterruptedException {
        return new MulticastGroup(group, options, Abi.PURPOSE_JOIN);
    }

    /** As {@link #join}, but only to send, so that the network does not bring the group's traffic here. */
    public static MulticastGroup joinToSend(InetAddress group, RouteOptions options)
            throws RdmaException, InterruptedException {
        return new MulticastGroup(group, options, Abi.PURPOSE_JOIN_TO_SEND);
    }

    /** Returns the device. It needs no closing. */
    public Device device() {
        return join.device();
    }

    /** Returns the number of the device's port that has joined. */
    public int port() {
        return route.port();
    }

    /** Returns the group's GID. */
    public Gid gid() {
        return route.gid();
    }

    /** Has a datagram queue pair receive what is sent to the group, until either is closed. */
    public synchronized void attach(QueuePair queuePair) throws RdmaException {
        if (closed || isSendOnly) {
            throw new IllegalStateException("Cannot attach to " + this + ": it "
                    + (closed ? "is closed" : "was joined only to send") + ". Use MulticastGroup.join.");
        }
        queuePair.requireDeviceOf(join, "attach to " + this);
        queuePair.attach(gid(), route.lid());
        attached.add(queuePair);
        join.retainFor(queuePair);
    }

    /** Detaches its queue pairs, and leaves the group. */
    @Override
    public synchronized void close() {
        closed = true;
        try {
            for (QueuePair queuePair : attached) {
                queuePair.detach(gid());
            }
        } catch (RdmaException e) {
            throw Native.unchecked(e);
        } finally {
            attached.clear();
            join.close();
        }
    }

    @Override
    public String toString() {
        return "MulticastGroup[" + join.remoteAddress().getAddress().getHostAddress() + " on " + device() + "]";
    }
}
