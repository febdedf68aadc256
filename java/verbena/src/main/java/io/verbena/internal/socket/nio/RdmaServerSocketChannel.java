package io.verbena.internal.socket.nio;

import io.verbena.internal.socket.JdkChannels;
import io.verbena.internal.socket.ServerSocketCore;
import io.verbena.internal.socket.SocketCore;
import io.verbena.internal.socket.SocketErrors;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.SocketAddress;
import java.net.SocketOption;
import java.nio.channels.ClosedByInterruptException;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.channels.spi.SelectorProvider;
import java.util.Objects;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** A {@code ServerSocketChannel} over a {@link ServerSocketCore}. */
final class RdmaServerSocketChannel extends ServerSocketChannel {
    final ServerSocketCore core;

    private final ServerSocket socket = new ChannelServerSocket(this);

    RdmaServerSocketChannel(SelectorProvider provider, ServerSocketCore core) {
        super(provider);
        this.core = core;
    }

    @Override
    public ServerSocketChannel bind(@Nullable SocketAddress local, int backlog) throws IOException {
        core.bind(local == null ? new InetSocketAddress(0) : SocketErrors.checked(local), backlog);
        return this;
    }

    @Override
    public @Nullable SocketChannel accept() throws IOException {
        return accept(0);
    }

    @Nullable
    SocketChannel accept(int timeoutMillis) throws IOException {
        try {
            SocketCore accepted = core.accept(timeoutMillis);
            return accepted == null ? null : new RdmaSocketChannel(provider(), accepted, false);
        } catch (ClosedByInterruptException e) {
            close();
            throw e;
        }
    }

    @Override
    public ServerSocket socket() {
        return socket;
    }

    @Override
    public @Nullable SocketAddress getLocalAddress() throws IOException {
        core.requireOpen();
        return core.address();
    }

    @Override
    public <T> ServerSocketChannel setOption(SocketOption<T> name, T value) throws IOException {
        core.setOption(name, value);
        return this;
    }

    @Override
    public <T> T getOption(SocketOption<T> name) throws IOException {
        return core.getOption(name);
    }

    @Override
    public Set<SocketOption<?>> supportedOptions() {
        return JdkChannels.serverOptions();
    }

    @Override
    protected void implConfigureBlocking(boolean block) {
        core.setBlocking(block);
    }

    @Override
    protected void implCloseSelectableChannel() {
        core.close();
    }

    @Override
    public String toString() {
        return "ServerSocketChannel[%s]".formatted(isOpen() ? Objects.toString(core.address(), "unbound") : "closed");
    }
}
