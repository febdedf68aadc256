package io.verbena.internal.socket;

import io.verbena.RdmaException;
import io.verbena.internal.jni.Abi;
import io.verbena.internal.jni.Native;
import io.verbena.internal.jni.NativeMemory;
import java.io.IOException;
import java.lang.ref.Cleaner;
import java.net.InetSocketAddress;
import java.net.StandardSocketOptions;
import java.nio.channels.SocketChannel;
import java.util.List;

/** A socket's bytes on TCP. The JDK's channel never blocks, so that one way of waiting serves both transports. */
final class TcpTransport implements SocketTransport {
    private final SocketChannel channel;
    private final int descriptor;
    private final ReadinessWaiter reader = new ReadinessWaiter();
    private final ReadinessWaiter writer = new ReadinessWaiter();

    private final Cleaner.Cleanable cleanup;

    /** The channel must be connected, or connecting. The socket's {@link SocketSettings} own it. */
    TcpTransport(SocketChannel channel) throws IOException {
        this.channel = channel;
        List<ReadinessWaiter> waiters = List.of(reader, writer);
        cleanup = NativeMemory.CLEANER.register(this, () -> waiters.forEach(ReadinessWaiter::close));
        channel.configureBlocking(false);
        descriptor = Native.descriptorOf(channel);
    }

    @Override
    public boolean finishConnect() throws IOException {
        return channel.finishConnect();
    }

    @Override
    public long read(UserBuffers target) throws IOException {
        return target.transfer(channel, false);
    }

    @Override
    public long write(UserBuffers source) throws IOException {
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
    public long waitHandle(int operation) throws RdmaException {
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
