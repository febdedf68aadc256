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

/** The hosts that RDMA lately failed to reach, so that new connections to them use TCP without waiting again. */
final class UnreachableHosts {
    private static final long EXPIRY_NANOS = TimeUnit.SECONDS.toNanos(10);
    private static final int MAX_KNOWN_HOSTS = 4096;

    /** When each entry expires. A key is a host, or a host and a port. */
    private final Map<Object, Long> expiries = new ConcurrentHashMap<>();

    /** Hosts that have answered over RDMA. A timeout there means only that one server is busy. */
    private final Set<InetAddress> knownRdmaHosts = ConcurrentHashMap.newKeySet();

    boolean contains(InetSocketAddress peer) {
        long now = System.nanoTime();
        return expiries.getOrDefault(peer.getAddress(), now) - now > 0 || expiries.getOrDefault(peer, now) - now > 0;
    }

    void recordSuccess(InetSocketAddress peer) {
        if (knownRdmaHosts.size() > MAX_KNOWN_HOSTS) {
            knownRdmaHosts.clear();
        }
        knownRdmaHosts.add(peer.getAddress());
    }

    /** If the caller's own timeout cut the attempt short, only that port is avoided, not the whole host. */
    void recordFailure(InetSocketAddress peer, RdmaException cause, boolean wasCutShort) {
        boolean timedOut = cause instanceof RdmaTimeoutException;
        if (timedOut || cause instanceof NoRdmaRouteException) {
            long now = System.nanoTime();
            expiries.values().removeIf(end -> end - now <= 0);
            boolean onlyThisPort = timedOut && (wasCutShort || knownRdmaHosts.contains(peer.getAddress()));
            expiries.put(onlyThisPort ? peer : peer.getAddress(), now + EXPIRY_NANOS);
        }
    }
}
