package io.verbena.benchmarks.ipc;

import io.verbena.cli.perf.PingPongSide;
import java.io.EOFException;
import java.io.IOException;
import java.net.StandardSocketOptions;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;

/** A ping-pong over a TCP or Unix socket channel. It spins if the channel is non-blocking. */
final class SocketPingPong implements PingPongSide {
    private final SocketChannel channel;
    private final ByteBuffer outbox;
    private final ByteBuffer inbox;

    SocketPingPong(SocketChannel channel, int size, boolean blocking) throws IOException {
        this.channel = channel;
        channel.configureBlocking(blocking);
        if (channel.supportedOptions().contains(StandardSocketOptions.TCP_NODELAY)) {
            channel.setOption(StandardSocketOptions.TCP_NODELAY, true);
        }
        outbox = ByteBuffer.allocateDirect(size);
        inbox = ByteBuffer.allocateDirect(size);
    }

    @Override
    public void send(long number) throws IOException {
        SequenceNumbers.put(outbox, number);
        while (outbox.hasRemaining()) {
            channel.write(outbox);
        }
    }

    @Override
    public void receive(long number) throws IOException {
        inbox.clear();
        while (inbox.hasRemaining()) {
            if (channel.read(inbox) < 0) {
                throw new EOFException("Lost the peer.");
            }
        }
        SequenceNumbers.check(inbox, number);
    }
}
