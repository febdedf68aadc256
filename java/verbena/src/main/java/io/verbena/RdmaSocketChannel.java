package io.verbena;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.Inet4Address;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.SocketAddress;
import java.net.SocketException;
import java.net.SocketOption;
import java.nio.ByteBuffer;
import java.nio.channels.ClosedByInterruptException;
import java.nio.channels.SocketChannel;
import java.nio.channels.UnsupportedAddressTypeException;
import java.nio.channels.spi.SelectorProvider;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.atomic.AtomicReference;
import org.jspecify.annotations.Nullable;

/** A {@code SocketChannel} over a {@link Conduit}. */
final class RdmaSocketChannel extends SocketChannel {
    final Conduit conduit;

    private final boolean isOnlyIpv4;
    private final AtomicReference<@Nullable Socket> socket = new AtomicReference<>();

    RdmaSocketChannel(SelectorProvider provider, Conduit conduit, boolean isOnlyIpv4) {
        super(provider);
        this.conduit = conduit;
        this.isOnlyIpv4 = isOnlyIpv4;
    }

    /** An interrupt closes a channel, which must wait until the call has let go of its locks. */
    private IOException closedBy(IOException cause) {
        SocketErrors.closeQuietly(this);
        return cause;
    }

    @Override
    public SocketChannel bind(@Nullable SocketAddress local) throws IOException {
        conduit.dialer.bind(local);
        return this;
    }

    @Override
    public boolean connect(SocketAddress remote) throws IOException {
        return connect(remote, 0);
    }

    boolean connect(SocketAddress remote, int timeoutMillis) throws IOException {
        InetSocketAddress peer = SocketErrors.checked(remote);
        if (isOnlyIpv4 && !(peer.getAddress() instanceof Inet4Address)) {
            throw new UnsupportedAddressTypeException();
        }
        try {
            return conduit.connect(peer, timeoutMillis);
        } catch (IOException e) {
            throw closedBy(e);
        }
    }

    @Override
    public boolean finishConnect() throws IOException {
        try {
            return isConnected() || conduit.connect(null, 0);
        } catch (IOException e) {
            throw closedBy(e);
        }
    }

    @Override
    public int read(ByteBuffer target) throws IOException {
        try {
            return conduit.read(writable(target));
        } catch (ClosedByInterruptException e) {
            throw closedBy(e);
        }
    }

    @Override
    public long read(ByteBuffer[] targets, int offset, int length) throws IOException {
        Objects.checkFromIndexSize(offset, length, targets.length);
        for (int i = offset; i < offset + length; i++) {
            writable(targets[i]);
        }
        try {
            return conduit.read(targets, offset, length);
        } catch (ClosedByInterruptException e) {
            throw closedBy(e);
        }
    }

    private static ByteBuffer writable(ByteBuffer target) {
        if (target.isReadOnly()) {
            throw new IllegalArgumentException("Read-only buffer");
        }
        return target;
    }

    @Override
    public int write(ByteBuffer source) throws IOException {
        try {
            return conduit.write(Objects.requireNonNull(source));
        } catch (ClosedByInterruptException e) {
            throw closedBy(e);
        }
    }

    @Override
    public long write(ByteBuffer[] sources, int offset, int length) throws IOException {
        Objects.checkFromIndexSize(offset, length, sources.length);
        for (int i = offset; i < offset + length; i++) {
            Objects.requireNonNull(sources[i]);
        }
        try {
            return conduit.write(sources, offset, length);
        } catch (ClosedByInterruptException e) {
            throw closedBy(e);
        }
    }

    @Override
    public SocketChannel shutdownInput() throws IOException {
        conduit.shutdown(true);
        return this;
    }

    @Override
    public SocketChannel shutdownOutput() throws IOException {
        conduit.shutdown(false);
        return this;
    }

    @Override
    public Socket socket() {
        try {
            if (socket.get() == null) {
                socket.compareAndSet(null, new ChannelSocket(this));
            }
            return Objects.requireNonNull(socket.get());
        } catch (SocketException e) {
            throw new UncheckedIOException(e);
        }
    }

    @Override
    public boolean isConnected() {
        return conduit.dialer.isConnected();
    }

    @Override
    public boolean isConnectionPending() {
        return conduit.dialer.isPending();
    }

    @Override
    public @Nullable SocketAddress getRemoteAddress() throws IOException {
        conduit.dialer.requireOpen();
        return conduit.dialer.remoteAddress();
    }

    @Override
    public @Nullable SocketAddress getLocalAddress() throws IOException {
        conduit.dialer.requireOpen();
        return conduit.dialer.localAddress();
    }

    @Override
    public <T> SocketChannel setOption(SocketOption<T> name, T value) throws IOException {
        conduit.dialer.setOption(name, value);
        return this;
    }

    @Override
    public <T> T getOption(SocketOption<T> name) throws IOException {
        return conduit.dialer.getOption(name);
    }

    @Override
    public Set<SocketOption<?>> supportedOptions() {
        return Jdk.clientOptions();
    }

    @Override
    protected void implConfigureBlocking(boolean block) {
        conduit.setBlocking(block);
    }

    @Override
    protected void implCloseSelectableChannel() throws IOException {
        conduit.close(isRegistered());
    }

    @Override
    public String toString() {
        return "SocketChannel[local=%s remote=%s%s]"
                .formatted(conduit.dialer.localAddress(), conduit.dialer.remoteAddress(), isOpen() ? "" : " closed");
    }
}
