package io.verbena.benchmarks.layers;

import io.verbena.Device;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.UnixDomainSocketAddress;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/** One end of a connection of the comparison. Its messages have one size, and each starts with a number. */
interface MessageChannel extends AutoCloseable {
    Duration TIMEOUT = Duration.ofMinutes(2);

    /** The ways to carry messages. */
    enum Kind {
        STATEFUL("stateful calls"),
        ONE_SHOT("one-shot calls"),
        ENDPOINTS("endpoints"),
        RDMA_SOCKET("Verbena sockets"),
        RDMA_SPINNING("Verbena channels, spinning"),
        RDMA_SELECTOR("Verbena channels, selector"),
        TCP_SOCKET("TCP sockets"),
        TCP_SPINNING("TCP channels, spinning"),
        TCP_SELECTOR("TCP channels, selector"),
        UNIX_BLOCKING("Unix channels, blocking"),
        UNIX_SPINNING("Unix channels, spinning");

        final String label;

        Kind(String label) {
            this.label = label;
        }

        boolean isUnix() {
            return name().startsWith("UNIX");
        }
    }

    /** Is told where the serving end listens: a port, or a Unix socket's path. */
    interface Announcer {
        void announce(String place) throws IOException;
    }

    void send(long number) throws IOException, InterruptedException;

    /** Returns the next message's number. In a stream, verbs may already have put a later message over it. */
    long receive() throws IOException, InterruptedException;

    @Override
    void close() throws IOException;

    static MessageChannel serve(Kind kind, int size, Announcer announcer) throws IOException, InterruptedException {
        return switch (kind) {
            case STATEFUL, ONE_SHOT -> VerbsMessageChannel.serve(kind == Kind.STATEFUL, size, announcer);
            case ENDPOINTS -> EndpointMessageChannel.serve(size, announcer);
            default -> SocketMessageChannels.serve(kind, size, announcer);
        };
    }

    static MessageChannel call(Kind kind, int size, String host, String place, @Nullable Device device)
            throws IOException, InterruptedException {
        if (kind.isUnix()) {
            return SocketMessageChannels.call(kind, size, UnixDomainSocketAddress.of(place), null);
        }
        var address = new InetSocketAddress(host, Integer.parseInt(place));
        return switch (kind) {
            case STATEFUL, ONE_SHOT -> VerbsMessageChannel.call(kind == Kind.STATEFUL, size, address, device);
            case ENDPOINTS -> EndpointMessageChannel.call(size, address, device);
            default -> SocketMessageChannels.call(kind, size, address, device);
        };
    }
}
