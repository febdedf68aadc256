package io.verbena.tests.jvm;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.verbena.CompletionQueue;
import io.verbena.IdleStrategy;
import io.verbena.PollCompletions;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import io.verbena.tests.support.EndpointPair;
import io.verbena.tests.support.NewJdk;
import io.verbena.tests.support.Program;
import io.verbena.tests.support.SocketKind;
import io.verbena.tests.support.Testbed;
import java.net.Socket;
import java.net.SocketException;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Virtual threads and memory segments. It runs only in the tasks that use JDK 25. */
class NewJdkTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    @Test
    void aBufferOverAnArenaIsRefused() throws Exception {
        ByteBuffer buffer = NewJdk.arenaBuffer(64).slice(8, 8);

        assertThatThrownBy(() -> testbed.side().register(buffer))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("MemorySegment");
    }

    /** A thread that blocked natively would keep its carrier, and those started after it would never run. */
    @Test
    void waitingVirtualThreadsFreeTheirCarriers() throws Exception {
        Testbed.Pair pair = testbed.pair();
        int threads = 300;
        var started = new CountDownLatch(threads);
        List<FutureTask<Long>> waits = new ArrayList<>();
        for (int i = 0; i < threads; i++) {
            waits.add(new FutureTask<>(() -> {
                started.countDown();
                return pair.server().received().id();
            }));
            NewJdk.startVirtualThread(waits.get(i));
        }
        assertThat(started.await(Testbed.TIMEOUT.toSeconds() / 2, TimeUnit.SECONDS))
                .isTrue();

        for (int id = 0; id < threads; id++) {
            ReceiveRequest receive = ReceiveRequest.empty().id(id);
            Testbed.eventually(() -> pair.server().queuePair.postReceive(receive) == 1);
            pair.client().perform(SendRequest.send());
        }

        Set<Long> ids = new HashSet<>();
        for (FutureTask<Long> wait : waits) {
            ids.add(Testbed.resultOf(wait));
        }
        assertThat(ids).hasSize(threads);
    }

    @Test
    void spinningVirtualThreadsLetOthersRun() throws Exception {
        CompletionQueue queue = testbed.side().receives;
        int threads = 4 * Runtime.getRuntime().availableProcessors();
        var started = new CountDownLatch(threads);
        List<FutureTask<Integer>> waits = new ArrayList<>();
        for (int i = 0; i < threads; i++) {
            PollCompletions poll = testbed.own(queue.preparePoll(1)).idleStrategy(IdleStrategy.SPIN);
            waits.add(new FutureTask<>(() -> {
                started.countDown();
                return poll.await(Testbed.TIMEOUT);
            }));
            NewJdk.startVirtualThread(waits.get(i));
        }

        try {
            assertThat(started.await(Testbed.TIMEOUT.toSeconds() / 2, TimeUnit.SECONDS))
                    .isTrue();
        } finally {
            waits.forEach(wait -> wait.cancel(true));
        }
    }

    @Test
    void segmentsAreRegisteredOnlyUnsafelyAndRegionsAreSegments(@TempDir Path folder) throws Exception {
        Path source = Files.writeString(folder.resolve("Segments.java"), """
            import io.verbena.*;
            import java.lang.foreign.*;

            void main() throws Exception {
                ProtectionDomain domain = Device.open("embedded").createProtectionDomain();
                CompletionQueue queue = domain.device().createCompletionQueue(256);
                QueuePair queuePair = domain.createQueuePair(queue);
                queuePair.connect(queuePair.address());
                MemoryRegion large = domain.allocate(3L << 30, Access.LOCAL_WRITE, Access.ON_DEMAND);
                MemorySegment view = MemorySegments.of(large);
                try (Arena arena = Arena.ofConfined()) {
                    MemorySegment own = arena.allocateFrom(ValueLayout.JAVA_LONG, 42);
                    try (MemoryRegion foreign = MemorySegments.registerUnsafe(domain, own, Access.REMOTE_READ)) {
                        var read = SendRequest.read(large, 5L << 29, 8, foreign.address(), foreign.remoteKey());
                        queuePair.postSend(read.signaled());
                        queue.await(Duration.ofSeconds(60)).check();
                    }
                }
                IO.print(view.get(ValueLayout.JAVA_LONG, 5L << 29));
                large.close();
                large = null;
                System.gc();
                IO.print(" " + view.get(ValueLayout.JAVA_LONG, 5L << 29));
                try {
                    MemorySegments.registerUnsafe(domain, MemorySegment.ofArray(new long[1]));
                } catch (IllegalArgumentException e) {
                    IO.print(" " + e.getMessage());
                }
            }
            """);

        assertThat(Program.run(0, "java --enable-native-access=ALL-UNNAMED -cp '%s/lib/*' %s", Program.DIST, source))
                .startsWith("42 0 Cannot register the segment: it is on the Java heap");
    }

    @Test
    void virtualThreadsThatWaitOnAnEndpointFreeTheirCarriers() throws Exception {
        EndpointPair pair = EndpointPair.open(testbed);
        int threads = 300;
        var started = new CountDownLatch(threads);
        List<FutureTask<byte[]>> echoes = new ArrayList<>();
        for (int i = 0; i < threads; i++) {
            echoes.add(new FutureTask<>(() -> {
                started.countDown();
                byte[] message = EndpointPair.take(pair.server().receive(Testbed.TIMEOUT));
                pair.server().send(message, Testbed.TIMEOUT);
                return message;
            }));
            NewJdk.startVirtualThread(echoes.get(i));
        }
        assertThat(started.await(Testbed.TIMEOUT.toSeconds() / 2, TimeUnit.SECONDS))
                .isTrue();

        // These are more than the client holds, so the echoes wait too.
        for (int i = 0; i < threads; i++) {
            pair.client().send(EndpointPair.numbered(i, 100_000), Testbed.TIMEOUT);
        }
        Set<ByteBuffer> different = new HashSet<>();
        for (int i = 0; i < threads; i++) {
            different.add(ByteBuffer.wrap(EndpointPair.take(pair.client().receive(Testbed.TIMEOUT))));
        }
        assertThat(different).hasSize(threads);
        for (FutureTask<byte[]> echo : echoes) {
            assertThat(different).contains(ByteBuffer.wrap(Testbed.resultOf(echo)));
        }
    }

    @ParameterizedTest
    @EnumSource
    void virtualThreadsThatWaitOnSocketsFreeTheirCarriersAndHeedInterrupts(SocketKind kind) throws Exception {
        List<SocketKind.Pair<Socket>> pairs = new ArrayList<>();
        List<FutureTask<Integer>> reads = new ArrayList<>();
        List<Thread> threads = new ArrayList<>();
        var started = new CountDownLatch(64);
        for (int i = 0; i < 64; i++) {
            SocketKind.Pair<Socket> pair = kind.sockets(testbed);
            pairs.add(pair);
            reads.add(new FutureTask<>(() -> {
                started.countDown();
                return pair.server().getInputStream().readNBytes(1 << 20).length;
            }));
            threads.add(NewJdk.startVirtualThread(reads.get(i)));
        }
        assertThat(started.await(Testbed.TIMEOUT.toSeconds() / 2, TimeUnit.SECONDS))
                .isTrue();

        threads.get(0).interrupt();
        assertThatThrownBy(() -> Testbed.resultOf(reads.get(0)))
                .cause()
                .isInstanceOf(SocketException.class)
                .hasMessage("Closed by interrupt");
        assertThat(pairs.get(0).server().isClosed()).isTrue();
        for (var pair : pairs.subList(1, 64)) {
            NewJdk.startVirtualThread(new FutureTask<>(() -> {
                pair.client().getOutputStream().write(new byte[1 << 20]);
                return null;
            }));
        }
        for (var read : reads.subList(1, 64)) {
            assertThat(Testbed.resultOf(read)).isEqualTo(1 << 20);
        }
    }

    @ParameterizedTest
    @EnumSource
    void aVirtualThreadSelectsAndAccepts(SocketKind kind) throws Exception {
        ServerSocketChannel server = kind.serverChannel(testbed);
        Selector selector = testbed.own(kind.provider().openSelector());
        var selection = new FutureTask<>(() -> {
            testbed.own(server.accept()).configureBlocking(false).register(selector, SelectionKey.OP_READ);
            return selector.select();
        });
        NewJdk.startVirtualThread(selection);
        SocketChannel client = kind.channel(testbed);

        Thread.sleep(Testbed.SHORT_WAIT.toMillis());
        client.connect(server.getLocalAddress());
        Thread.sleep(Testbed.SHORT_WAIT.toMillis());
        client.write(ByteBuffer.allocate(1));

        assertThat(Testbed.resultOf(selection)).isOne();
    }
}
