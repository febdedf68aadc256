package io.verbena.internal.socket;

import io.verbena.ConnectionRejectedException;
import io.verbena.NoRdmaRouteException;
import io.verbena.NobodyListeningException;
import io.verbena.RdmaException;
import io.verbena.RdmaTimeoutException;
import io.verbena.ResourceLimitException;
import io.verbena.internal.jni.Abi;
import io.verbena.internal.util.Warnings;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;

/** Why a socket is on TCP: one of {@code Abi}'s codes, and the same in words. */
record TcpReason(int code, String detail) {
    static final TcpReason NO_RULE = new TcpReason(Abi.TCP_REASON_RULES, "No rule matches.");
    static final TcpReason CLIENT = new TcpReason(Abi.TCP_REASON_CLIENT, "");
    static final TcpReason HOST_AVOIDED =
            new TcpReason(Abi.TCP_REASON_HOST_AVOIDED, "RDMA did not reach that host a moment ago.");

    private static final Set<Integer> LOGGED = ConcurrentHashMap.newKeySet();

    static TcpReason of(RdmaException cause) {
        return new TcpReason(codeOf(cause), "RDMA failed. " + cause.getMessage());
    }

    private static int codeOf(RdmaException cause) {
        if (cause instanceof NoRdmaRouteException) {
            return Abi.TCP_REASON_NO_ROUTE;
        } else if (cause instanceof NobodyListeningException) {
            return Abi.TCP_REASON_NOBODY_LISTENING;
        } else if (cause instanceof RdmaTimeoutException) {
            return Abi.TCP_REASON_TIMEOUT;
        } else if (cause instanceof ConnectionRejectedException) {
            return Abi.TCP_REASON_REJECTED;
        }
        return cause instanceof ResourceLimitException ? Abi.TCP_REASON_RESOURCES : Abi.TCP_REASON_OTHER;
    }

    /**
     * Logs the first fallback of each kind. The reasons that are left out are somebody's choice, or follow from a
     * failure that has been logged. Call it with no lock held.
     */
    void logIfFirst(Supplier<String> connection) {
        boolean isFailure = code != NO_RULE.code && code != CLIENT.code && code != HOST_AVOIDED.code;
        if (isFailure && LOGGED.add(code)) {
            String remedy = code == Abi.TCP_REASON_NOBODY_LISTENING
                    ? " Give the server Verbena's sockets too, or leave it out of the rules."
                    : "";
            Warnings.log(connection.get() + " over TCP. " + detail + remedy
                    + " Later fallbacks of this kind are only counted; verbena stat shows them.");
        }
    }
}
