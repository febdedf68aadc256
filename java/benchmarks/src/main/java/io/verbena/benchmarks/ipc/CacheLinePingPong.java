package io.verbena.benchmarks.ipc;

import io.verbena.cli.perf.PingPongSide;
import java.io.IOException;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;

/** The fastest possible ping-pong: two processes take turns to write one cache line of shared memory. */
final class CacheLinePingPong implements PingPongSide {
    private static final VarHandle WORD = MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.nativeOrder());

    /** A line's latency depends on which part of the cache holds it, so the ping-pong rotates among many lines. */
    private static final int LINES = 64;

    private static final int STRIDE = 256;
    private static final int ROUNDS_PER_LINE = 256;

    private final ByteBuffer shared;
    private final int side;

    CacheLinePingPong(Path file, boolean isClient) throws IOException {
        try (FileChannel channel =
                FileChannel.open(file, StandardOpenOption.CREATE, StandardOpenOption.READ, StandardOpenOption.WRITE)) {
            shared = channel.map(FileChannel.MapMode.READ_WRITE, 0, LINES * STRIDE);
        }
        side = isClient ? 0 : 1;
    }

    private static int lineOf(long number) {
        return (int) (number / ROUNDS_PER_LINE % LINES) * STRIDE;
    }

    @Override
    public void send(long number) {
        WORD.setRelease(shared, lineOf(number), 2 * number + side);
    }

    @Override
    public void receive(long number) {
        int line = lineOf(number);
        long expected = 2 * number + 1 - side;
        long seen;
        // No Thread.onSpinWait(), since its pause instruction would add to the time.
        do {
            seen = (long) WORD.getAcquire(shared, line);
        } while (seen != expected);
    }
}
