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
    private final ByteBuffer sendBuffer;
    private final ByteBuffer receiveBuffer;

    SocketPingPong(SocketChannel channel, int size, boolean blocking) throws IOException {
        this.channel = channel;
        channel.configureBlocking(blocking);
        if (channel.supportedOptions().contains(StandardSocketOptions.TCP_NODELAY)) {
            channel.setOption(StandardSocketOptions.TCP_NODELAY, true);
        }
        sendBuffer = ByteBuffer.allocateDirect(size);
        receiveBuffer = ByteBuffer.allocateDirect(size);
    }

    @Override
    public void send(long number) throws IOException {
        SequenceNumbers.put(sendBuffer, number);
        while (sendBuffer.hasRemaining()) {
            channel.write(sendBuffer);
        }
    }

    @Override
    public void receive(long number) throws IOException {
        receiveBuffer.clear();
        while (receiveBuffer.hasRemaining()) {
            if (channel.read(receiveBuffer) < 0) {
                throw new EOFException("Lost the peer.");
            }
        }
        SequenceNumbers.check(receiveBuffer, number);
    }
}
