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

/** The floor: one cache line of shared memory, which two processes write in turn. */
final class CacheLinePingPong implements PingPongSide {
    private static final VarHandle WORD = MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.nativeOrder());

    /** How long a line takes depends on which part of the cache it lives in, so the exchange moves among many. */
    private static final int LINES = 64;

    private static final int STRIDE = 256;
    private static final int ROUNDS_PER_LINE = 256;

    private final ByteBuffer shared;
    private final int side;

    CacheLinePingPong(Path file, boolean leads) throws IOException {
        try (FileChannel channel =
                FileChannel.open(file, StandardOpenOption.CREATE, StandardOpenOption.READ, StandardOpenOption.WRITE)) {
            shared = channel.map(FileChannel.MapMode.READ_WRITE, 0, LINES * STRIDE);
        }
        side = leads ? 0 : 1;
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
        // With no pause: that instruction would add to the floor.
        do {
            seen = (long) WORD.getAcquire(shared, line);
        } while (seen != expected);
    }
}
