package io.verbena.tests.socket;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.SocketKind;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.util.List;
import java.util.Random;
import java.util.zip.CRC32C;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** A gibibyte each way at once. It is slow, so it is named as a ProgramTest, which runs only once. */
class SocketBulkProgramTest {
    private static final long TOTAL = 1L << 30;
    private static final int LONGEST_PIECE = 1 << 20;

    @RegisterExtension
    final Testbed testbed = new Testbed();

    /** Every order of magnitude is as likely as any other. */
    private static int pieceLength(Random random) {
        return 1 + random.nextInt(LONGEST_PIECE >> random.nextInt(20));
    }

    private static long write(SocketChannel channel, long seed) throws IOException {
        var random = new Random(seed);
        var sum = new CRC32C();
        byte[] noise = Testbed.randomBytes(2 * LONGEST_PIECE);
        ByteBuffer direct = ByteBuffer.allocateDirect(noise.length).put(noise);
        for (long left = TOTAL; left > 0; ) {
            int offset = random.nextInt(LONGEST_PIECE);
            int length = (int) Math.min(left, pieceLength(random));
            sum.update(noise, offset, length);
            if (random.nextBoolean()) {
                channel.write(direct.slice(offset, length));
            } else {
                channel.socket().getOutputStream().write(noise, offset, length);
            }
            left -= length;
        }
        channel.shutdownOutput();
        return sum.getValue();
    }

    private static List<Long> read(SocketChannel channel, long seed) throws IOException {
        var random = new Random(seed);
        var sum = new CRC32C();
        var buffers = List.of(ByteBuffer.allocate(LONGEST_PIECE), ByteBuffer.allocateDirect(LONGEST_PIECE));
        for (long total = 0; ; ) {
            ByteBuffer buffer = buffers.get(random.nextInt(2)).clear().limit(pieceLength(random));
            int count = channel.read(buffer);
            if (count < 0) {
                return List.of(total, sum.getValue());
            }
            total += count;
            sum.update(buffer.flip());
        }
    }

    @Test
    void piecesOfEverySizeArriveWholeInBothDirections() throws Exception {
        var pair = SocketKind.RDMA.channels(testbed);

        var there = Testbed.inBackground(() -> write(pair.client(), 1));
        var back = Testbed.inBackground(() -> write(pair.server(), 2));
        var atServer = Testbed.inBackground(() -> read(pair.server(), 3));
        var atClient = Testbed.inBackground(() -> read(pair.client(), 4));

        assertThat(atServer.get()).containsExactly(TOTAL, there.get());
        assertThat(atClient.get()).containsExactly(TOTAL, back.get());
    }
}
