package io.verbena.tests.endpoint;

import static io.verbena.tests.support.Testbed.SHORT_WAIT;
import static io.verbena.tests.support.Testbed.TIMEOUT;
import static io.verbena.tests.support.Testbed.assertRefused;
import static io.verbena.tests.support.Testbed.eventually;
import static io.verbena.tests.support.Testbed.inBackground;
import static io.verbena.tests.support.Testbed.resultOf;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.sun.management.ThreadMXBean;
import io.verbena.Access;
import io.verbena.BufferPool;
import io.verbena.EndpointGroup;
import io.verbena.EndpointOptions;
import io.verbena.LeasedBuffer;
import io.verbena.RdmaTimeoutException;
import io.verbena.RemoteBuffer;
import io.verbena.ResourceLimitException;
import io.verbena.tests.support.EndpointPair;
import io.verbena.tests.support.Testbed;
import java.lang.management.ManagementFactory;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.ReadOnlyBufferException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.logging.LogRecord;
import java.util.logging.Logger;
import java.util.stream.IntStream;
import jdk.jfr.Recording;
import jdk.jfr.consumer.RecordingFile;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.io.TempDir;

/** The pool's budget and reports, which do not depend on the device. */
class BufferPoolTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    @Test
    void theBudgetIsHardAndAWaiterGetsWhatComesFree() throws Exception {
        BufferPool pool = EndpointPair.group(testbed, EndpointPair.options().memoryBudget(4 << 20))
                .pool();
        LeasedBuffer first = pool.acquire(1 << 20);
        testbed.own(pool.allocateShared(1 << 20));

        assertRefused(() -> pool.acquire(1), ResourceLimitException.class, "may hold 2 MiB", "memoryBudget");
        assertRefused(() -> pool.allocateShared(1), ResourceLimitException.class, "memoryBudget");
        assertRefused(() -> pool.acquire(1, SHORT_WAIT), RdmaTimeoutException.class, "no room");
        assertRefused(() -> pool.acquire(Long.MAX_VALUE, TIMEOUT), ResourceLimitException.class, "memoryBudget");
        assertRefused(() -> pool.acquire(-1), IllegalArgumentException.class, "0 or more");
        assertThat(pool.tryAcquire(1, LeasedBuffer.holder())).isFalse();

        Future<LeasedBuffer> waiter = inBackground(() -> pool.acquire(600_000, TIMEOUT));
        Thread.sleep(SHORT_WAIT.toMillis());
        first.close();
        assertThat(testbed.own(resultOf(waiter)).length()).isEqualTo(600_000);
    }

    @Test
    void memoryMovesBetweenSizeClassesAndGoesWhenIdle() throws Exception {
        BufferPool pool = EndpointPair.group(
                        testbed, EndpointPair.options().memoryBudget(4 << 20).releaseIdleAfter(Duration.ofSeconds(1)))
                .pool();
        for (int size = 1024; size <= 2 << 20; size *= 2) {
            List<LeasedBuffer> all = new ArrayList<>();
            for (int i = 0; i < (1 << 20) / Math.max(size, 2112) + (size >> 21); i++) {
                all.add(pool.acquire(size).putInt(size - 4, i));
            }
            assertThat(pool.registeredBytes()).isBetween(1L << 20, 4L << 20);
            assertThat(IntStream.range(0, all.size()))
                    .allMatch(i -> all.get(i).getInt(all.get(i).length() - 4) == i);
            all.forEach(LeasedBuffer::close);
        }
        eventually(() -> pool.registeredBytes() == 0);
        pool.acquire(1).close();
        pool.trim();
        assertThat(pool.registeredBytes()).isZero();
    }

    @Test
    void aBufferChecksItsRangeAndAViewSharesItsBytes() throws Exception {
        BufferPool pool = EndpointPair.group(testbed, EndpointPair.options()).pool();
        LeasedBuffer buffer = pool.acquire(16);
        ByteBuffer view = buffer.putLong(8, 42).buffer();
        ByteBuffer copy = ByteBuffer.allocate(8).order(ByteOrder.LITTLE_ENDIAN);
        buffer.get(8, copy);
        assertThat(List.of(view.getLong(8), copy.flip().getLong())).containsOnly(42L);
        for (long offset : new long[] {9, -1, Long.MAX_VALUE}) {
            assertRefused(() -> buffer.getLong(offset), IndexOutOfBoundsException.class, "the buffer has 16");
        }
        buffer.close();
        buffer.close();
        pool.trim();
        assertThat(view.getLong(8)).isZero();
    }

    @Test
    void aReadOnlyTargetIsRefusedFirstAndKeepsItsPosition() throws Exception {
        BufferPool pool = EndpointPair.group(testbed, EndpointPair.options()).pool();
        LeasedBuffer buffer = testbed.own(pool.acquire(16));
        ByteBuffer target = ByteBuffer.allocate(8).asReadOnlyBuffer();

        for (long offset : new long[] {0, 16}) {
            assertThatThrownBy(() -> buffer.get(offset, target)).isInstanceOf(ReadOnlyBufferException.class);
        }
        assertThat(target.position()).isZero();
    }

    @Test
    void aDroppedBufferIsTakenBackAndReportedWithItsOrigin() throws Exception {
        List<LogRecord> reports = new CopyOnWriteArrayList<>();
        Logger logger = Logger.getLogger("io.verbena");
        logger.setFilter(report -> !reports.add(report));
        try {
            BufferPool pool = EndpointPair.group(testbed, EndpointPair.options().traceLeaks(true))
                    .pool();
            ByteBuffer viewed = pool.acquire(55).buffer();
            pool.acquire(77);
            eventually(() -> {
                System.gc();
                return pool.leakedBuffers() == 1;
            });
            assertThat(pool.openBuffers()).isEqualTo(1);
            assertThat(reports)
                    .filteredOn(report -> report.getMessage().contains("77 bytes"))
                    .singleElement()
                    .satisfies(report ->
                            assertThat(report.getThrown()).hasStackTraceContaining("BufferPoolTest.aDroppedBuffer"));
            testbed.closeAll();
            assertThat(reports).anyMatch(report -> report.getMessage().contains("closed while 1 of its buffers"));
            Reference.reachabilityFence(viewed);
        } finally {
            logger.setFilter(null);
        }
    }

    @Test
    void countersReachTheFlightRecorder(@TempDir Path folder) throws Exception {
        try (var recording = new Recording()) {
            recording.start();
            EndpointPair.open(testbed).assertWorks();
            testbed.closeAll();
            recording.dump(folder.resolve("events.jfr"));
        }
        assertThat(RecordingFile.readAllEvents(folder.resolve("events.jfr")))
                .filteredOn(event -> event.getEventType().getName().equals("io.verbena.EndpointGroup"))
                .anyMatch(event -> event.getLong("bytesSent") == 8
                        && event.getLong("messagesReceived") == 1
                        && event.getLong("registeredBytes") > 0);
    }

    @Test
    void thePollingFormAllocatesNothing() throws Exception {
        EndpointPair pair = EndpointPair.open(testbed);
        var threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
        RemoteBuffer token = pair.server().share(testbed.own(pair.serverPool().allocateShared(8, Access.REMOTE_READ)));
        LeasedBuffer holder = testbed.own(LeasedBuffer.holder());
        ByteBuffer bytes = ByteBuffer.allocate(64);
        int rounds = 20_000;
        long least = Long.MAX_VALUE;
        for (int pass = 0; pass < 3; pass++) {
            long before = threads.getCurrentThreadAllocatedBytes();
            for (int round = 0; round < rounds; round++) {
                for (bytes.clear(); !pair.client().trySend(bytes); ) {
                    Thread.onSpinWait();
                }
                while (!pair.server().tryReceive(holder)) {
                    Thread.onSpinWait();
                }
                while (!pair.server().trySend(holder)) {
                    Thread.onSpinWait();
                }
                while (!pair.client().tryReceive(holder)) {
                    Thread.onSpinWait();
                }
                for (long ticket = pair.client().startRead(token, 0, holder.truncate(8));
                        !pair.client().isDone(ticket); ) {
                    Thread.onSpinWait();
                }
            }
            least = Math.min(least, threads.getCurrentThreadAllocatedBytes() - before);
        }
        assertThat(least).isLessThan(rounds);
    }

    @Test
    void aLongestMessageThatTheBudgetCannotHoldIsRefused() throws Exception {
        EndpointOptions options = EndpointPair.options().memoryBudget(16 << 20);

        Testbed.assertRefused(
                () -> EndpointGroup.open(options.maxMessageSize((2 << 20) + 1)),
                IllegalArgumentException.class,
                "an eighth, 2097152",
                "memoryBudget");
        assertThat(EndpointPair.group(testbed, options).maxMessageSize()).isEqualTo(2 << 20);
    }

    @Test
    void anEmptyHolderSaysHowToFillIt() {
        Testbed.assertRefused(() -> LeasedBuffer.holder().getByte(0), IllegalStateException.class, "never filled");
    }
}
