package io.verbena;

import java.io.Closeable;
import java.io.IOException;
import java.lang.ref.Reference;
import java.net.InetSocketAddress;
import java.net.SocketOption;
import java.nio.channels.AlreadyBoundException;
import java.nio.channels.AsynchronousCloseException;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.NotYetBoundException;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.util.Optional;
import java.util.concurrent.locks.ReentrantLock;
import org.jspecify.annotations.Nullable;

/**
 * A server socket: a TCP listener, an RDMA one, or both on one port number. It fails as a {@code ServerSocketChannel}
 * does.
 */
final class Gateway extends Selectable implements Closeable {
    private static final int USUAL_BACKLOG = 50;

    /** How many free TCP ports to try for one that is free on RDMA too. */
    private static final int PORT_TRIES = 16;

    private final RdmaSockets sockets;
    private final Blocking style;
    private final SocketSettings<ServerSocketChannel> settings;
    private final ReentrantLock accepting = new ReentrantLock();
    private final Waiter waiter = new Waiter();

    private volatile @Nullable InetSocketAddress address;
    private volatile boolean isClosed;
    private volatile boolean isBlocking = true;

    // These are set before the address is.
    private @Nullable ServerSocketChannel tcp;
    private int descriptor = Carrier.NO_DESCRIPTOR;
    private long doorman = Native.NONE;
    private @Nullable Reclaimer reclaimer;

    /** Each kind goes first in turn, so that neither starves the other. */
    private boolean isTcpFirst;

    private boolean hasWarned;

    Gateway(RdmaSockets sockets, Blocking style, SocketSettings.Opener<ServerSocketChannel> opener) {
        this.sockets = sockets;
        this.style = style;
        settings = new SocketSettings<>(opener);
        NativeMemory.CLEANER.register(this, waiter::close);
    }

    void setBlocking(boolean value) {
        isBlocking = value;
    }

    @Nullable
    InetSocketAddress address() {
        return address;
    }

    void requireOpen() throws ClosedChannelException {
        if (isClosed) {
            throw new ClosedChannelException();
        }
    }

    synchronized void bind(InetSocketAddress wanted, int backlog) throws IOException {
        requireOpen();
        if (address != null) {
            throw new AlreadyBoundException();
        }
        int queued = backlog < 1 ? USUAL_BACKLOG : backlog;
        for (int triesLeft = wanted.getPort() == 0 ? PORT_TRIES : 0; address == null; triesLeft--) {
            InetSocketAddress bound = sockets.servesTcp() ? bindTcp(wanted, queued) : wanted;
            try {
                address = bindRdma(bound, queued);
            } catch (RdmaException e) {
                boolean triesAgain = e instanceof AddressInUseException && triesLeft > 0;
                if (!triesAgain && sockets.fallsBack()) {
                    Warnings.log(bound + " serves TCP only. " + e.getMessage());
                    address = bound;
                    break;
                }
                settings.discardChannel();
                if (!triesAgain) {
                    throw SocketErrors.ofBind(e);
                }
            }
        }
        watchHasChanged();
    }

    private InetSocketAddress bindTcp(InetSocketAddress wanted, int backlog) throws IOException {
        ServerSocketChannel channel = settings.channel().bind(wanted, backlog);
        channel.configureBlocking(false);
        tcp = channel;
        descriptor = Native.descriptorOf(channel);
        return (InetSocketAddress) channel.getLocalAddress();
    }

    private InetSocketAddress bindRdma(InetSocketAddress wanted, int backlog) throws RdmaException {
        byte[] welcome = sockets.welcomeAt(wanted);
        if (welcome.length == 0) {
            return wanted;
        }
        long[] wishes = settings.forStream();
        wishes[Abi.STREAM_BACKLOG] = backlog;
        doorman = Native.openStreamListener(Addresses.format(wanted), sockets.deviceHandle(), wishes, welcome);
        reclaimer = new Reclaimer(this, "A server socket", doorman).reportingTo(sockets.log());
        return new InetSocketAddress(wanted.getAddress(), Native.streamListenerPort(doorman));
    }

    /** Returns null if it does not block and nobody is waiting. A timeout of 0 is none. */
    @Nullable
    Conduit accept(int timeoutMillis) throws IOException {
        // Threads wait in turn, so the time must run while they queue.
        long deadline = Blocking.deadline(timeoutMillis);
        style.lock(accepting, deadline, "Accept");
        try {
            requireOpen();
            if (address == null) {
                throw new NotYetBoundException();
            }
            boolean blocks = isBlocking;
            if (blocks && style == Blocking.AS_CHANNEL) {
                style.checkInterrupt();
            }
            return blocks ? await(deadline) : take();
        } finally {
            accepting.unlock();
            Reference.reachabilityFence(this);
        }
    }

    private Conduit await(long deadline) throws IOException {
        long object = waiter.handle(doorman, descriptor, Abi.READY_ACCEPT);
        while (true) {
            long stamp = Native.stamp(object);
            if (isClosed) {
                throw new AsynchronousCloseException();
            }
            Conduit accepted = take();
            if (accepted != null) {
                return accepted;
            }
            style.sleep(object, stamp, deadline, "Accept");
        }
    }

    private @Nullable Conduit take() throws IOException {
        isTcpFirst = !isTcpFirst;
        Conduit accepted = isTcpFirst ? takeTcp() : takeRdma();
        return accepted != null ? accepted : isTcpFirst ? takeRdma() : takeTcp();
    }

    private @Nullable Conduit takeTcp() throws IOException {
        SocketChannel channel = tcp == null ? null : tcp.accept();
        if (channel == null) {
            return null;
        }
        var conduit = new Conduit(sockets, style, () -> channel);
        conduit.dialer.adopt(new TcpCarrier(channel), (InetSocketAddress) channel.getRemoteAddress());
        return conduit;
    }

    private @Nullable Conduit takeRdma() throws IOException {
        long[] info;
        try {
            info = doorman == Native.NONE ? new long[0] : Native.acceptStream(doorman);
        } catch (RdmaException e) {
            // Servers take a failed accept for fatal, and this client may well come back on TCP.
            if (!hasWarned) {
                hasWarned = true;
                Warnings.log(address + " turned an RDMA client away, and will not say so again. " + e.getMessage());
            }
            return null;
        }
        if (info.length == 0) {
            return null;
        }
        var stream = new StreamCarrier(info, sockets);
        Conduit conduit = sockets.newConduit(style);
        conduit.dialer.adopt(stream, stream.remoteAddress);
        return conduit;
    }

    @Override
    synchronized Watch watch() {
        return address == null || isClosed ? Watch.NOTHING : new Watch(doorman, descriptor, Abi.READY_ACCEPT);
    }

    synchronized <T> void setOption(SocketOption<T> option, T value) throws IOException {
        requireOpen();
        settings.set(option, value);
        if (doorman != Native.NONE) {
            Native.setListenerReceiveBuffer(doorman, settings.forStream()[Abi.STREAM_RECEIVE_BUFFER]);
        }
    }

    synchronized <T> T getOption(SocketOption<T> option) throws IOException {
        requireOpen();
        return settings.channel().getOption(option);
    }

    @Override
    public void close() {
        synchronized (this) {
            isClosed = true;
        }
        waiter.wake();
        accepting.lock();
        try {
            waiter.close();
            Optional.ofNullable(reclaimer).ifPresent(Reclaimer::close);
            settings.close();
        } finally {
            accepting.unlock();
        }
    }
}
