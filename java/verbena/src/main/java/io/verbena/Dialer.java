package io.verbena;

import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.SocketAddress;
import java.net.SocketException;
import java.net.SocketOption;
import java.nio.channels.AlreadyBoundException;
import java.nio.channels.AlreadyConnectedException;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.ConnectionPendingException;
import java.nio.channels.NoConnectionPendingException;
import java.nio.channels.NotYetConnectedException;
import java.nio.channels.SocketChannel;
import java.util.Objects;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * A socket's way to its peer: its options and addresses, the choice of carrier, and the fall from RDMA to TCP. No
 * method blocks, and its monitor guards it.
 */
final class Dialer extends Selectable {
    private final RdmaSockets sockets;
    private final SocketSettings<SocketChannel> settings;

    private volatile @Nullable Carrier carrier;
    private volatile boolean isConnected;
    private volatile boolean isClosed;
    private volatile @Nullable InetSocketAddress local;
    private volatile @Nullable InetSocketAddress remote;

    private String whyTcp = "";
    private long rdmaLimitNanos;

    /** What a selector met, for the program's own {@link #finishConnect}. */
    private @Nullable IOException failure;

    Dialer(RdmaSockets sockets, SocketSettings.Opener<SocketChannel> opener) {
        this.sockets = sockets;
        settings = new SocketSettings<>(opener);
    }

    /** For a connection that a server has accepted. */
    synchronized void adopt(Carrier accepted, InetSocketAddress peer) throws IOException {
        if (accepted instanceof TcpCarrier) {
            // This hands the accepted channel to its owner.
            settings.channel();
        }
        carrier = accepted;
        remote = peer;
        local = accepted.localAddress();
        isConnected = true;
        sockets.report(() -> local + " accepted " + peer, accepted, "");
    }

    boolean isConnected() {
        return isConnected && !isClosed;
    }

    boolean isPending() {
        return carrier != null && !isConnected && !isClosed;
    }

    boolean isClosed() {
        return isClosed;
    }

    @Nullable
    InetSocketAddress localAddress() {
        return local;
    }

    /** Returns null until a connection is begun. */
    @Nullable
    InetSocketAddress remoteAddress() {
        return remote;
    }

    void requireOpen() throws ClosedChannelException {
        if (isClosed) {
            throw new ClosedChannelException();
        }
    }

    /** Returns the carrier of a connection that is made or begun. */
    Carrier carrier() {
        return Objects.requireNonNull(carrier);
    }

    Carrier connectedCarrier() throws ClosedChannelException {
        requireOpen();
        if (!isConnected) {
            throw new NotYetConnectedException();
        }
        return carrier();
    }

    synchronized void bind(@Nullable SocketAddress address) throws IOException {
        requireOpen();
        if (isPending()) {
            throw new ConnectionPendingException();
        }
        if (local != null) {
            throw new AlreadyBoundException();
        }
        local = (InetSocketAddress) settings.channel().bind(address).getLocalAddress();
    }

    /** Starts to connect. A timeout, if it is not 0, is shared between RDMA and TCP. */
    synchronized void connect(InetSocketAddress peer, int timeoutMillis) throws IOException {
        requireOpen();
        if (carrier != null) {
            throw isConnected ? new AlreadyConnectedException() : new ConnectionPendingException();
        }
        // As the JDK has it.
        InetSocketAddress target = peer.getAddress().isAnyLocalAddress()
                ? new InetSocketAddress(InetAddress.getLocalHost(), peer.getPort())
                : peer;
        remote = target;
        String objection = sockets.whyNotRdma(target);
        if (objection != null) {
            useTcp(target, objection);
            return;
        }
        long[] wishes = settings.forStream();
        rdmaLimitNanos = sockets.connectLimitNanos(timeoutMillis);
        wishes[Abi.STREAM_CONNECT_LIMIT] = rdmaLimitNanos;
        String source = Addresses.format(Objects.requireNonNullElseGet(local, () -> new InetSocketAddress(0)));
        try {
            if (target.getPort() == 0) {
                throw new NobodyListeningException(
                        "Nobody can listen on port 0. Use the port that the server reports.");
            }
            use(new StreamCarrier(
                    Native.connectStream(Addresses.format(target), source, sockets.deviceHandle(), wishes), sockets));
        } catch (RdmaException e) {
            fallBack(e);
        }
    }

    private void use(Carrier chosen) {
        carrier = chosen;
        watchHasChanged();
    }

    private void useTcp(InetSocketAddress target, String why) throws IOException {
        whyTcp = why;
        SocketChannel channel = settings.channel();
        channel.configureBlocking(false);
        channel.connect(target);
        use(new TcpCarrier(channel));
    }

    private void fallBack(RdmaException cause) throws IOException {
        InetSocketAddress target = Objects.requireNonNull(remote);
        if (!sockets.mayFallBack(target, cause, rdmaLimitNanos)) {
            throw SocketErrors.ofConnect(cause);
        }
        Carrier failed = carrier;
        useTcp(target, "RDMA failed. " + cause.getMessage());
        if (failed != null) {
            failed.close(-1);
        }
    }

    /** Returns whether the connection is made. */
    synchronized boolean finishConnect() throws IOException {
        requireOpen();
        if (carrier == null) {
            throw new NoConnectionPendingException();
        }
        if (!isConnected && advance()) {
            Carrier made = carrier();
            local = made.localAddress();
            isConnected = true;
            applyKeepalive();
            watchHasChanged();
            if (made instanceof StreamCarrier && remote != null) {
                sockets.noteAnswer(remote);
            }
            sockets.report(() -> local + " connected to " + remote, made, whyTcp);
        }
        return isConnected;
    }

    private boolean advance() throws IOException {
        if (failure != null) {
            throw failure;
        }
        try {
            return carrier().finishConnect();
        } catch (RdmaException e) {
            fallBack(e);
            return carrier().finishConnect();
        }
    }

    @Override
    synchronized boolean isConnectable() {
        try {
            if (isPending() && failure == null && carrier instanceof StreamCarrier stream) {
                return stream.finishConnect();
            }
        } catch (RdmaException rdmaFailed) {
            try {
                fallBack(rdmaFailed);
                return false;
            } catch (IOException e) {
                failure = e;
            }
        }
        return true;
    }

    @Override
    synchronized Watch watch() {
        Carrier current = carrier;
        int operations = isConnected ? Abi.READY_READ | Abi.READY_WRITE : Abi.READY_CONNECT;
        return current == null || isClosed
                ? Watch.NOTHING
                : new Watch(current.stream(), current.descriptor(), operations);
    }

    synchronized <T> void setOption(SocketOption<T> option, T value) throws IOException {
        requireOpen();
        int period = settings.keepaliveSeconds();
        settings.set(option, value);
        if (settings.keepaliveSeconds() != period) {
            applyKeepalive();
        }
    }

    private void applyKeepalive() {
        if (isConnected && carrier instanceof StreamCarrier stream) {
            stream.keepAlive(settings.keepaliveSeconds());
        }
    }

    synchronized <T> T getOption(SocketOption<T> option) throws IOException {
        requireOpen();
        if (option.equals(RdmaSockets.DEVICE)) {
            return option.type().cast(isConnected && carrier instanceof StreamCarrier stream ? stream.device : "");
        }
        return settings.channel().getOption(option);
    }

    /** Returns the JDK's view of the channel, for the options that only a {@code Socket} has. */
    synchronized Socket tcpSocket() throws IOException {
        requireOpen();
        return settings.channel().socket();
    }

    synchronized void sendUrgentData(int data) throws IOException {
        if (connectedCarrier() instanceof StreamCarrier) {
            throw new SocketException("Cannot send urgent data: RDMA has none. Keep this connection on TCP.");
        }
        tcpSocket().sendUrgentData(data);
    }

    /** Stops all but {@link #release}, and wakes the sleepers. Returns false if that has been done already. */
    synchronized boolean beginClose() {
        boolean wasOpen = !isClosed;
        isClosed = true;
        Optional.ofNullable(carrier).ifPresent(Carrier::wake);
        return wasOpen;
    }

    /** Follows {@link #beginClose}, once no read or write is under way. */
    void release(boolean shutsOutput, boolean mayLinger) throws IOException {
        Carrier last = carrier;
        try {
            if (last != null) {
                int seconds = settings.lingerSeconds();
                if (shutsOutput && seconds != 0 && isConnected) {
                    // As the JDK's does. The peer then reads to the end, even if bytes left unread here cause a reset.
                    SocketErrors.closeQuietly(() -> last.shutdown(false));
                }
                last.close(mayLinger || seconds == 0 ? seconds : -1);
            }
        } finally {
            settings.close();
        }
    }
}
