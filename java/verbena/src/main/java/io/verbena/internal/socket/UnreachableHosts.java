package io.verbena.internal.socket;

import io.verbena.NoRdmaRouteException;
import io.verbena.RdmaException;
import io.verbena.RdmaTimeoutException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;

/** Remembers briefly where RDMA got no answer, so that each connection does not wait for that again. */
final class UnreachableHosts {
    private static final long GRUDGE_NANOS = TimeUnit.SECONDS.toNanos(10);
    private static final int MOST_FRIENDS = 4096;

    /** By host, or by host and port, with when each ends. */
    private final Map<Object, Long> grudges = new ConcurrentHashMap<>();

    /** Hosts that have RDMA. Silence from one says only that a server is busy. */
    private final Set<InetAddress> friends = ConcurrentHashMap.newKeySet();

    boolean isHeldAgainst(InetSocketAddress peer) {
        long now = System.nanoTime();
        return grudges.getOrDefault(peer.getAddress(), now) - now > 0 || grudges.getOrDefault(peer, now) - now > 0;
    }

    void noteAnswer(InetSocketAddress peer) {
        if (friends.size() > MOST_FRIENDS) {
            friends.clear();
        }
        friends.add(peer.getAddress());
    }

    /** An attempt that was {@code hurried} by its caller's timeout proves little. */
    void noteFailure(InetSocketAddress peer, RdmaException cause, boolean hurried) {
        boolean isSilent = cause instanceof RdmaTimeoutException;
        if (isSilent || cause instanceof NoRdmaRouteException) {
            long now = System.nanoTime();
            grudges.values().removeIf(end -> end - now <= 0);
            boolean sparesHost = isSilent && (hurried || friends.contains(peer.getAddress()));
            grudges.put(sparesHost ? peer : peer.getAddress(), now + GRUDGE_NANOS);
        }
    }
}
