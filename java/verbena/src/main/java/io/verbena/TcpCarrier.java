package io.verbena;

import java.io.IOException;
import java.lang.ref.Cleaner;
import java.net.InetSocketAddress;
import java.net.StandardSocketOptions;
import java.nio.channels.SocketChannel;
import java.util.List;

/** A socket's bytes on TCP. The JDK's channel never blocks, so that one way of waiting serves both carriers. */
final class TcpCarrier implements Carrier {
    private final SocketChannel channel;
    private final int descriptor;
    private final Waiter reader = new Waiter();
    private final Waiter writer = new Waiter();

    private final Cleaner.Cleanable cleanup;

    /** The channel must be connected, or on its way. The socket's {@link SocketSettings} own it. */
    TcpCarrier(SocketChannel channel) throws IOException {
        this.channel = channel;
        List<Waiter> waiters = List.of(reader, writer);
        cleanup = NativeMemory.CLEANER.register(this, () -> waiters.forEach(Waiter::close));
        channel.configureBlocking(false);
        descriptor = Native.descriptorOf(channel);
    }

    @Override
    public boolean finishConnect() throws IOException {
        return channel.finishConnect();
    }

    @Override
    public long read(Bytes target) throws IOException {
        return target.transfer(channel, false);
    }

    @Override
    public long write(Bytes source) throws IOException {
        return source.transfer(channel, true);
    }

    @Override
    public int available() throws IOException {
        return channel.socket().getInputStream().available();
    }

    @Override
    public void shutdown(boolean reads) throws IOException {
        if (reads) {
            channel.shutdownInput();
        } else {
            channel.shutdownOutput();
        }
    }

    @Override
    public long waitable(int operation) throws RdmaException {
        return operation == Abi.READY_READ
                ? reader.handle(Native.NONE, descriptor, Abi.READY_READ)
                : writer.handle(Native.NONE, descriptor, Abi.READY_WRITE);
    }

    @Override
    public boolean arm(int operation) {
        return true;
    }

    @Override
    public void wake() {
        reader.wake();
        writer.wake();
    }

    @Override
    public long stream() {
        return Native.NONE;
    }

    @Override
    public int descriptor() {
        return descriptor;
    }

    @Override
    public InetSocketAddress localAddress() throws IOException {
        return (InetSocketAddress) channel.getLocalAddress();
    }

    @Override
    public void close(int lingerSeconds) {
        if (lingerSeconds < 0) {
            SocketErrors.closeQuietly(() -> channel.setOption(StandardSocketOptions.SO_LINGER, -1));
        }
        cleanup.clean();
    }
}
