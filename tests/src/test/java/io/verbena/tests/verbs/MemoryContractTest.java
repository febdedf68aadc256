package io.verbena.tests.verbs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.verbena.Access;
import io.verbena.MemoryRegion;
import io.verbena.ReceiveRequest;
import io.verbena.ResourceLimitException;
import io.verbena.Segment;
import io.verbena.SendRequest;
import io.verbena.tests.support.Side;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.lang.ref.WeakReference;
import java.nio.ByteBuffer;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class MemoryContractTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    @Test
    void accessorsAndBuffersSeeTheSameBytes() throws IOException {
        MemoryRegion region = testbed.side().region;
        assertThat(Testbed.read(region, 0, Side.REGION_SIZE)).containsOnly(0);

        region.putLong(101, 0x0807_0605_0403_0201L);
        region.putInt(109, -2);
        region.putShort(113, (short) -3);
        region.putByte(115, (byte) 4);
        region.put(116, new byte[] {9, 5, 6, 9}, 1, 2);
        ByteBuffer view = region.buffer(101, 17);

        assertThat(view.getLong()).isEqualTo(region.getLongAcquire(101)).isEqualTo(0x0807_0605_0403_0201L);
        assertThat(view.getInt()).isEqualTo(region.getInt(109)).isEqualTo(-2);
        assertThat(view.getShort()).isEqualTo(region.getShort(113)).isEqualTo((short) -3);
        assertThat(region.getByte(101)).isEqualTo((byte) 1);
        assertThat(Testbed.read(region, 115, 4)).containsExactly(4, 5, 6, 0);
    }

    @ParameterizedTest
    @ValueSource(longs = {-1, Side.REGION_SIZE - 7, Side.REGION_SIZE, 1L << 32, Long.MAX_VALUE, Long.MIN_VALUE})
    void aRangeOutsideTheRegionIsRefusedEverywhere(long offset) throws IOException {
        Side side = testbed.side();
        MemoryRegion region = side.region;
        Segment segment = side.queuePair.prepareSend(side.send(8)).request(0).segment(0);
        List<Runnable> uses = List.of(
                () -> region.getLong(offset),
                () -> region.putLong(offset, 1),
                () -> region.get(offset, new byte[8]),
                () -> region.put(offset, new byte[8]),
                () -> region.buffer(offset, 8),
                () -> SendRequest.send(region, offset, 8),
                () -> ReceiveRequest.empty().and(region, offset, 8),
                () -> segment.offset(offset),
                () -> segment.range(offset, 8),
                () -> segment.range(region, offset, 8));

        for (Runnable use : uses) {
            assertThatThrownBy(use::run)
                    .isInstanceOf(IndexOutOfBoundsException.class)
                    .hasMessage(
                            "Cannot use 8 bytes at offset %d: the region has 8192 bytes. Keep the range inside the"
                                    + " region.",
                            offset);
        }
        assertThat(segment.offset()).isZero();
    }

    @Test
    void aRangeOutsideTheArrayIsRefused() throws IOException {
        MemoryRegion region = testbed.side().region;

        assertThatThrownBy(() -> region.get(0, new byte[4], 2, 4)).isInstanceOf(IndexOutOfBoundsException.class);
        assertThatThrownBy(() -> region.put(0, new byte[4], -1, 2)).isInstanceOf(IndexOutOfBoundsException.class);
    }

    @Test
    void impossibleRegionsAreRefused() throws IOException {
        Side side = testbed.side();

        assertThatThrownBy(() -> side.allocate(0))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("length of 0");
        assertThatThrownBy(() -> side.allocate(-5))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("length of -5");
        assertThatThrownBy(() -> side.allocate(1L << 50))
                .isInstanceOf(ResourceLimitException.class)
                .hasMessageContaining("1024 TiB");
        assertThatThrownBy(() -> side.allocate(8, Access.REMOTE_WRITE))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("REMOTE_WRITE needs LOCAL_WRITE");
    }

    @Test
    void aBufferIsRegisteredFromItsPositionToItsLimit() throws IOException {
        ByteBuffer buffer = ByteBuffer.allocateDirect(100).position(10).limit(30);
        MemoryRegion region = testbed.side().register(buffer, Access.LOCAL_WRITE);

        region.putByte(0, (byte) 7);

        assertThat(region.length()).isEqualTo(20);
        assertThat(buffer.get(10)).isEqualTo((byte) 7);
        assertThat(buffer.position()).isEqualTo(10);
    }

    @Test
    void aReadOnlyBufferStaysReadOnly() throws IOException {
        Side side = testbed.side();
        ByteBuffer buffer = ByteBuffer.allocateDirect(8).asReadOnlyBuffer();
        MemoryRegion region = side.register(buffer, Access.REMOTE_READ);

        assertThat(region.buffer(0, 8).isReadOnly()).isTrue();
        assertThatThrownBy(() -> region.putInt(0, 1)).hasMessageContaining("read-only");
        assertThatThrownBy(() -> side.register(buffer, Access.LOCAL_WRITE)).hasMessageContaining("read-only");
    }

    @Test
    void buffersWhoseMemoryCanVanishAreRefusedExceptByTheUnsafeCall() throws IOException {
        Side side = testbed.side();
        ByteBuffer foreign = side.region.buffer(8, 64).duplicate();
        var wrong = IllegalArgumentException.class;

        Testbed.assertRefused(() -> side.register(ByteBuffer.allocate(8)), wrong, "Java heap", "allocateDirect");
        Testbed.assertRefused(() -> side.domain.registerUnsafe(ByteBuffer.allocate(8)), wrong, "Java heap");
        Testbed.assertRefused(() -> side.register(foreign), wrong, "native code owns", "registerUnsafe");
        assertThat(testbed.own(side.domain.registerUnsafe(foreign.position(4))).address())
                .isEqualTo(side.region.address() + 12);
    }

    @Test
    void aBufferStaysUsableAfterItsRegionIsClosedAndCollected() throws Exception {
        MemoryRegion region = testbed.side().domain.allocate(1 << 20);
        ByteBuffer slice = region.buffer(4096, 4096).slice(8, 8).putLong(0, 42);
        var collected = new WeakReference<>(region);

        region.close();
        region = null;
        for (int round = 0; round < 3; round++) {
            System.gc();
            Thread.sleep(20);
        }

        assertThat(collected.get()).isNull();
        assertThat(slice.getLong(0)).as("its pages were given back").isZero();
        assertThat(slice.putLong(0, 7).getLong(0)).isEqualTo(7);
    }
}
