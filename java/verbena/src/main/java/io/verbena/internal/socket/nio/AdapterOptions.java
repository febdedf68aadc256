package io.verbena.internal.socket.nio;

import io.verbena.internal.socket.SocketErrors;
import io.verbena.internal.util.Settings;
import java.net.SocketException;
import java.net.SocketOption;
import java.nio.channels.NetworkChannel;

/**
 * The options of a {@link ChannelSocket} or a {@link ChannelServerSocket}. The channel holds all but the timeout, and
 * its failures become those that a {@code Socket} throws.
 */
final class AdapterOptions {
    private final NetworkChannel channel;
    private volatile int timeoutMillis;

    AdapterOptions(NetworkChannel channel) {
        this.channel = channel;
    }

    <T> void set(SocketOption<T> option, T value) throws SocketException {
        SocketErrors.asSocket(() -> channel.setOption(option, value));
    }

    <T> T get(SocketOption<T> option) throws SocketException {
        return SocketErrors.asSocket(() -> channel.getOption(option));
    }

    void setBufferSize(SocketOption<Integer> option, int bytes) throws SocketException {
        set(option, Settings.atLeast(bytes, 1, "buffer size"));
    }

    void setSoTimeout(int millis) throws SocketException {
        requireOpen();
        timeoutMillis = Settings.atLeast(millis, 0, "timeout");
    }

    int getSoTimeout() throws SocketException {
        requireOpen();
        return timeoutMillis;
    }

    /** As {@link #getSoTimeout}, for a read or an accept, which reports a closed channel in its own way. */
    int timeoutMillis() {
        return timeoutMillis;
    }

    void requireOpen() throws SocketException {
        if (!channel.isOpen()) {
            throw new SocketException("Socket is closed");
        }
    }
}
