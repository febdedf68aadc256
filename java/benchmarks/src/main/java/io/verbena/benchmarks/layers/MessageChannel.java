package io.verbena.benchmarks.layers;

import io.verbena.Device;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.UnixDomainSocketAddress;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * One end of a connection, through any of the compared layers. Its messages all have one size, and each starts with a
 * sequence number.
 */
interface MessageChannel extends AutoCloseable {
    Duration TIMEOUT = Duration.ofMinutes(2);

    /** The layers that are compared. */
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

    /** Tells the client where the server listens: a port, or a Unix socket's path. */
    interface Announcer {
        void announce(String location) throws IOException;
    }

    void send(long number) throws IOException, InterruptedException;

    /**
     * Returns the next message's number. In a stream, a verbs receive may already have overwritten it with a later one.
     */
    long receive() throws IOException, InterruptedException;

    @Override
    void close() throws IOException;

    static MessageChannel accept(Kind kind, int size, Announcer announcer) throws IOException, InterruptedException {
        return switch (kind) {
            case STATEFUL, ONE_SHOT -> VerbsMessageChannel.accept(kind == Kind.STATEFUL, size, announcer);
            case ENDPOINTS -> EndpointMessageChannel.accept(size, announcer);
            default -> SocketMessageChannels.accept(kind, size, announcer);
        };
    }

    static MessageChannel connect(Kind kind, int size, String host, String location, @Nullable Device device)
            throws IOException, InterruptedException {
        if (kind.isUnix()) {
            return SocketMessageChannels.connect(kind, size, UnixDomainSocketAddress.of(location), null);
        }
        var address = new InetSocketAddress(host, Integer.parseInt(location));
        return switch (kind) {
            case STATEFUL, ONE_SHOT -> VerbsMessageChannel.connect(kind == Kind.STATEFUL, size, address, device);
            case ENDPOINTS -> EndpointMessageChannel.connect(size, address, device);
            default -> SocketMessageChannels.connect(kind, size, address, device);
        };
    }
}
