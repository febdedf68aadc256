package io.verbena;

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

/** A {@code ServerSocketChannel} over a {@link Gateway}. */
final class RdmaServerSocketChannel extends ServerSocketChannel {
    final Gateway gateway;

    private final ServerSocket socket = new ChannelServerSocket(this);

    RdmaServerSocketChannel(SelectorProvider provider, Gateway gateway) {
        super(provider);
        this.gateway = gateway;
    }

    @Override
    public ServerSocketChannel bind(@Nullable SocketAddress local, int backlog) throws IOException {
        gateway.bind(local == null ? new InetSocketAddress(0) : SocketErrors.checked(local), backlog);
        return this;
    }

    @Override
    public @Nullable SocketChannel accept() throws IOException {
        return accept(0);
    }

    @Nullable
    SocketChannel accept(int timeoutMillis) throws IOException {
        try {
            Conduit accepted = gateway.accept(timeoutMillis);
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
        gateway.requireOpen();
        return gateway.address();
    }

    @Override
    public <T> ServerSocketChannel setOption(SocketOption<T> name, T value) throws IOException {
        gateway.setOption(name, value);
        return this;
    }

    @Override
    public <T> T getOption(SocketOption<T> name) throws IOException {
        return gateway.getOption(name);
    }

    @Override
    public Set<SocketOption<?>> supportedOptions() {
        return Jdk.serverOptions();
    }

    @Override
    protected void implConfigureBlocking(boolean block) {
        gateway.setBlocking(block);
    }

    @Override
    protected void implCloseSelectableChannel() {
        gateway.close();
    }

    @Override
    public String toString() {
        return "ServerSocketChannel[%s]"
                .formatted(isOpen() ? Objects.toString(gateway.address(), "unbound") : "closed");
    }
}
