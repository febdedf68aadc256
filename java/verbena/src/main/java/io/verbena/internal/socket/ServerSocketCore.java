package io.verbena.internal.socket;

import io.verbena.AddressInUseException;
import io.verbena.RdmaException;
import io.verbena.internal.jni.Abi;
import io.verbena.internal.jni.Native;
import io.verbena.internal.jni.NativeMemory;
import io.verbena.internal.util.Addresses;
import io.verbena.internal.util.Reclaimer;
import io.verbena.internal.util.Warnings;
import io.verbena.internal.wait.Deadlines;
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
public final class ServerSocketCore extends Selectable implements Closeable {
    private static final int USUAL_BACKLOG = 50;

    /** How many free TCP ports to try for one that is free on RDMA too. */
    private static final int PORT_TRIES = 16;

    private final SocketContext context;
    private final BlockingStyle style;
    private final SocketSettings<ServerSocketChannel> settings;
    private final ReentrantLock accepting = new ReentrantLock();
    private final ReadinessWaiter waiter = new ReadinessWaiter();

    private volatile @Nullable InetSocketAddress address;
    private volatile boolean isClosed;
    private volatile boolean isBlocking = true;

    // These are set before the address is.
    private @Nullable ServerSocketChannel tcp;
    private int descriptor = SocketTransport.NO_DESCRIPTOR;
    private long streamListener = Native.NONE;
    private @Nullable Reclaimer reclaimer;

    /** Each kind goes first in turn, so that neither starves the other. */
    private boolean isTcpFirst;

    private boolean hasWarned;

    public ServerSocketCore(
            SocketContext context, BlockingStyle style, SocketSettings.Opener<ServerSocketChannel> opener) {
        this.context = context;
        this.style = style;
        settings = new SocketSettings<>(opener);
        NativeMemory.CLEANER.register(this, waiter::close);
    }

    public void setBlocking(boolean value) {
        isBlocking = value;
    }

    public @Nullable InetSocketAddress address() {
        return address;
    }

    public void requireOpen() throws ClosedChannelException {
        if (isClosed) {
            throw new ClosedChannelException();
        }
    }

    public synchronized void bind(InetSocketAddress wanted, int backlog) throws IOException {
        requireOpen();
        if (address != null) {
            throw new AlreadyBoundException();
        }
        int queued = backlog < 1 ? USUAL_BACKLOG : backlog;
        for (int triesLeft = wanted.getPort() == 0 ? PORT_TRIES : 0; address == null; triesLeft--) {
            InetSocketAddress bound = context.servesTcp() ? bindTcp(wanted, queued) : wanted;
            try {
                address = bindRdma(bound, queued);
            } catch (RdmaException e) {
                boolean triesAgain = e instanceof AddressInUseException && triesLeft > 0;
                if (!triesAgain && context.fallsBack()) {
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
        byte[] acceptFilter = context.acceptFilterAt(wanted);
        if (acceptFilter.length == 0) {
            return wanted;
        }
        long[] streamSettings = settings.forStream();
        streamSettings[Abi.STREAM_BACKLOG] = backlog;
        streamListener = Native.openStreamListener(
                Addresses.format(wanted), context.deviceHandle(), streamSettings, acceptFilter);
        reclaimer = new Reclaimer(this, "A server socket", streamListener).reportingTo(context.log());
        return new InetSocketAddress(wanted.getAddress(), Native.streamListenerPort(streamListener));
    }

    /** Returns null if it does not block and nobody is waiting. A timeout of 0 is none. */
    public @Nullable SocketCore accept(int timeoutMillis) throws IOException {
        // Threads wait in turn, so the time must run while they queue.
        long deadline = Deadlines.afterSocketTimeout(timeoutMillis);
        style.lock(accepting, deadline, "Accept");
        try {
            requireOpen();
            if (address == null) {
                throw new NotYetBoundException();
            }
            boolean blocks = isBlocking;
            if (blocks && style == BlockingStyle.AS_CHANNEL) {
                style.checkInterrupt();
            }
            return blocks ? await(deadline) : take();
        } finally {
            accepting.unlock();
            Reference.reachabilityFence(this);
        }
    }

    private SocketCore await(long deadline) throws IOException {
        long object = waiter.handle(streamListener, descriptor, Abi.READY_ACCEPT);
        while (true) {
            long stamp = Native.stamp(object);
            if (isClosed) {
                throw new AsynchronousCloseException();
            }
            SocketCore accepted = take();
            if (accepted != null) {
                return accepted;
            }
            style.sleep(object, stamp, deadline, "Accept");
        }
    }

    private @Nullable SocketCore take() throws IOException {
        isTcpFirst = !isTcpFirst;
        SocketCore accepted = isTcpFirst ? takeTcp() : takeRdma();
        return accepted != null ? accepted : isTcpFirst ? takeRdma() : takeTcp();
    }

    private @Nullable SocketCore takeTcp() throws IOException {
        SocketChannel channel = tcp == null ? null : tcp.accept();
        if (channel == null) {
            return null;
        }
        var core = new SocketCore(context, style, () -> channel);
        core.connector.adopt(new TcpTransport(channel), (InetSocketAddress) channel.getRemoteAddress());
        return core;
    }

    private @Nullable SocketCore takeRdma() throws IOException {
        long[] info;
        try {
            info = streamListener == Native.NONE ? new long[0] : Native.acceptStream(streamListener);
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
        var stream = new RdmaTransport(info, context);
        SocketCore core = context.newSocket(style);
        core.connector.adopt(stream, stream.remoteAddress);
        return core;
    }

    @Override
    public synchronized Watch watch() {
        return address == null || isClosed ? Watch.NOTHING : new Watch(streamListener, descriptor, Abi.READY_ACCEPT);
    }

    public synchronized <T> void setOption(SocketOption<T> option, T value) throws IOException {
        requireOpen();
        settings.set(option, value);
        if (streamListener != Native.NONE) {
            Native.setListenerReceiveBuffer(streamListener, settings.forStream()[Abi.STREAM_RECEIVE_BUFFER]);
        }
    }

    public synchronized <T> T getOption(SocketOption<T> option) throws IOException {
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
