package io.verbena.tests.endpoint;

import static io.verbena.tests.support.EndpointPair.numbered;
import static io.verbena.tests.support.EndpointPair.take;
import static io.verbena.tests.support.Testbed.SHORT_WAIT;
import static io.verbena.tests.support.Testbed.TIMEOUT;
import static io.verbena.tests.support.Testbed.assertRefused;
import static io.verbena.tests.support.Testbed.eventually;
import static io.verbena.tests.support.Testbed.inBackground;
import static io.verbena.tests.support.Testbed.randomBytes;
import static io.verbena.tests.support.Testbed.resultOf;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.verbena.Device;
import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.EndpointOptions;
import io.verbena.LeasedBuffer;
import io.verbena.RdmaTimeoutException;
import io.verbena.tests.support.EndpointPair;
import io.verbena.tests.support.Testbed;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.locks.LockSupport;
import java.util.function.IntUnaryOperator;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Connected endpoints: messages and flow control. */
class EndpointContractTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    @Test
    void messagesOfEverySizeArriveWholeAndInOrder() throws Exception {
        EndpointPair pair = EndpointPair.open(testbed);
        List<Integer> sizes =
                List.of(0, 1, 64, 224, 225, 2047, 2048, 2049, 4096, 65_537, 3, (1 << 20) + 1, EndpointPair.LARGE, 0);
        Future<?> sending = inBackground(() -> {
            for (int size : sizes) {
                pair.client().send(randomBytes(size), TIMEOUT);
            }
            return null;
        });
        for (int size : sizes) {
            assertThat(Arrays.mismatch(take(pair.server().receive(TIMEOUT)), randomBytes(size)))
                    .as("size %d", size)
                    .isEqualTo(-1);
        }
        resultOf(sending);
        long bytes = sizes.stream().mapToLong(size -> size).sum();
        assertThat(List.of(
                        pair.client().counters().bytesSent(),
                        pair.server().group().counters().bytesReceived()))
                .containsOnly(bytes);
        assertThat(pair.server().counters().messagesReceived()).isEqualTo(sizes.size());
        eventually(() -> pair.clientPool().leasedBytes() == 0);
    }

    @ParameterizedTest
    @ValueSource(ints = {100, 5000})
    void sendingHandsABufferOverAndASliceKeepsIt(int size) throws Exception {
        EndpointPair pair = EndpointPair.open(testbed);
        byte[] bytes = randomBytes(size);
        LeasedBuffer buffer = pair.clientPool().acquire(size).put(0, bytes);

        pair.client().send(buffer.slice(0, size), TIMEOUT);
        pair.client().send(buffer.slice(20, size - 30), TIMEOUT);
        resultOf(pair.client().sendAsync(buffer.truncate(size - 1)));

        assertRefused(() -> buffer.getByte(0), IllegalStateException.class, "closed or sent");
        assertThat(take(pair.server().receive(TIMEOUT))).isEqualTo(bytes);
        assertThat(take(pair.server().receive(TIMEOUT))).isEqualTo(Arrays.copyOfRange(bytes, 20, size - 10));
        assertThat(take(pair.server().receive(TIMEOUT))).isEqualTo(Arrays.copyOf(bytes, size - 1));
        eventually(() -> pair.clientPool().leasedBytes() == 0);
    }

    @ParameterizedTest
    @ValueSource(ints = {16, 200_000})
    void aSlowReceiverHoldsItsSenderBackAndLosesNothing(int size) throws Exception {
        EndpointPair pair =
                EndpointPair.open(testbed, EndpointPair.options().receiveBacklog(size > 16 ? 20_000 : 200_000));

        int sent = pair.fill(size);

        assertThat(sent).isBetween(4, 200);
        assertThat(pair.client().trySend(ByteBuffer.allocate(size))).isFalse();
        assertThat(pair.client().counters().creditStalls()).isPositive();
        assertThat(pair.server().counters().backlogBytes()).isBetween(1L, 210_000L);
        CompletableFuture<Void> last = pair.client().sendAsync(numbered(sent, size));
        for (int number = 0; number <= sent; number++) {
            assertThat(take(pair.server().receive(TIMEOUT))).isEqualTo(numbered(number, size));
        }
        resultOf(last);
        assertRefused(() -> pair.server().receive(SHORT_WAIT), RdmaTimeoutException.class, "No message came");
    }

    @Test
    void messagesThatTheProgramKeepsDoNotStopTheNext() throws Exception {
        EndpointPair pair = EndpointPair.open(testbed, EndpointPair.options().receiveBacklog(0));
        List<LeasedBuffer> kept = new ArrayList<>();
        for (int number = 0; number < 300; number++) {
            pair.client().send(numbered(number, 8), TIMEOUT);
            kept.add(pair.server().receive(TIMEOUT));
        }
        assertThat(kept.stream().map(message -> message.getInt(0)))
                .isEqualTo(IntStream.range(0, 300).boxed().toList());
        kept.forEach(LeasedBuffer::close);
    }

    @Test
    void manyThreadsOnBothSidesAtFullRateWithLittleMemoryNeverDeadlock() throws Exception {
        EndpointPair pair = EndpointPair.open(testbed, EndpointPair.options().memoryBudget(4 << 20));
        int threads = 3;
        int count = Testbed.IN_LAB ? 100 : 5000;
        IntUnaryOperator sizeOf = number -> number % 50 == 7 ? 1 << (12 + number / 50 % 8) : 8 + number * 37 % 3000;
        List<Future<?>> work = new ArrayList<>();
        for (Endpoint end : List.of(pair.client(), pair.server())) {
            for (int thread = 0; thread < threads; thread++) {
                int first = thread * count;
                work.add(inBackground(() -> {
                    for (int number = first; number < first + count; number++) {
                        end.send(numbered(number, sizeOf.applyAsInt(number)), TIMEOUT);
                    }
                    return null;
                }));
            }
            work.add(inBackground(() -> {
                int[] next = IntStream.range(0, threads)
                        .map(thread -> thread * count)
                        .toArray();
                for (int i = 0; i < threads * count; i++) {
                    try (LeasedBuffer message = end.receive(TIMEOUT)) {
                        int number = next[message.getInt(0) / count]++;
                        assertThat(message.getInt(sizeOf.applyAsInt(number) - 4))
                                .isEqualTo(number);
                    }
                    assertThat(end.group().pool().registeredBytes()).isLessThanOrEqualTo(4 << 20);
                }
                return null;
            }));
        }
        for (Future<?> each : work) {
            resultOf(each);
        }
    }

    @Test
    void futuresCompleteInOrderAndOneThatIsGivenUpLosesNoMessage() throws Exception {
        EndpointPair pair = EndpointPair.open(testbed);
        assertThat(pair.server().receiveAsync().cancel(false)).isTrue();
        assertThatThrownBy(pair.server().receiveAsync().orTimeout(1, TimeUnit.MILLISECONDS)::get)
                .hasCauseInstanceOf(TimeoutException.class);
        List<Integer> seen = new CopyOnWriteArrayList<>();
        List<Future<?>> all = new ArrayList<>();
        for (int number = 0; number < 100; number++) {
            all.add(pair.server().receiveAsync().thenAccept(message -> seen.add((int) take(message)[0])));
        }
        for (int number = 0; number < 100; number++) {
            all.add(pair.client().sendAsync(numbered(number, number % 3 == 0 ? 30_000 : 8)));
        }
        for (Future<?> each : all) {
            resultOf(each);
        }
        assertThat(seen).isEqualTo(IntStream.range(0, 100).boxed().toList());
    }

    @Test
    void receivesThatKeepTimingOutLoseNothing() throws Exception {
        EndpointPair pair = EndpointPair.open(testbed);
        int count = Testbed.IN_LAB ? 100 : 2000;
        Future<?> sending = inBackground(() -> {
            for (int number = 0; number < count; number++) {
                LockSupport.parkNanos(number % 10 * 10_000);
                pair.client().send(numbered(number, number % 2 == 0 ? 8 : 3000), TIMEOUT);
            }
            return null;
        });
        for (int number = 0; number < count; ) {
            try (LeasedBuffer message = pair.server().receive(Duration.ofNanos(number % 7 * 10_000))) {
                assertThat(message.getInt(0)).isEqualTo(number++);
            } catch (RdmaTimeoutException again) {
                Thread.onSpinWait();
            }
        }
        resultOf(sending);
    }

    @Test
    void thePollingFormRefillsItsHolders() throws Exception {
        EndpointPair pair = EndpointPair.open(testbed);
        LeasedBuffer holder = LeasedBuffer.holder();
        assertThat(pair.server().tryReceive(holder)).isFalse();
        for (int size : new int[] {8, 9000, 8}) {
            assertThat(pair.clientPool().tryAcquire(size, holder)).isTrue();
            eventually(() -> pair.client().trySend(holder.putLong(0, size)));
            assertThat(holder.isOpen()).isFalse();
            eventually(() -> pair.server().tryReceive(holder));
            assertThat(List.of(holder.length(), holder.getLong(0))).containsOnly((long) size);
        }
        holder.close();
        assertThat(pair.serverPool().openBuffers()).isZero();
        try (LeasedBuffer plain = pair.serverPool().acquire(1)) {
            assertRefused(() -> pair.server().tryReceive(plain), IllegalArgumentException.class, "holder()");
            assertRefused(() -> pair.client().trySend(plain), IllegalArgumentException.class, "another endpoint group");
        }
    }

    @Test
    void aMessagePastThePeersLimitIsRefusedAndTheConnectionGoesOn() throws Exception {
        EndpointPair pair = EndpointPair.join(
                EndpointPair.group(testbed, EndpointPair.options()),
                EndpointPair.group(testbed, EndpointPair.options().maxMessageSize(4096)));
        assertRefused(
                () -> pair.client().send(new byte[4097], TIMEOUT),
                IllegalArgumentException.class,
                "4097 bytes",
                "4 KiB",
                "maxMessageSize");
        pair.client().send(new byte[4096], TIMEOUT);
        assertThat(take(pair.server().receive(TIMEOUT))).hasSize(4096);
        assertThat(pair.clientPool().openBuffers()).isZero();
    }

    @Test
    void aCallbackThatWouldWaitForItselfIsRefused() throws Exception {
        EndpointPair pair = EndpointPair.open(testbed);
        CompletableFuture<Void> callback = pair.server().receiveAsync().thenAccept(message -> {
            message.close();
            assertRefused(() -> pair.server().receive(TIMEOUT), IllegalStateException.class, "own thread", "Async");
        });
        pair.client().send(new byte[1], TIMEOUT);
        resultOf(callback);
    }

    @Test
    void oneThreadServesManyConnectionsWhoseMemoryIsSmallAndComesBack() throws Exception {
        int count = Testbed.IN_LAB ? 32 : 1000;
        EndpointOptions options =
                EndpointPair.options().releaseIdleAfter(SHORT_WAIT).linger(TIMEOUT);
        EndpointGroup clients = EndpointPair.group(testbed, options);
        EndpointGroup servers = EndpointPair.group(testbed, options);
        EndpointListener listener = EndpointPair.listen(servers);
        List<Endpoint> connected = new ArrayList<>();
        List<Future<?>> served = new ArrayList<>();
        for (int number = 0; number < count; number++) {
            served.add(listener.acceptAsync()
                    .thenCompose(server -> server.receiveAsync()
                            .thenCompose(server::sendAsync)
                            .thenCompose(sent -> server.receiveAsync())
                            .handle((none, end) -> server.closeAsync())
                            .thenCompose(closed -> closed)));
            connected.add(clients.connect(Testbed.HOST, listener.port()));
            connected.get(number).send(numbered(number, 8), TIMEOUT);
        }
        for (int number = 0; number < count; number++) {
            assertThat(take(connected.get(number).receive(TIMEOUT))).isEqualTo(numbered(number, 8));
        }
        assertThat(servers.counters().connections()).isEqualTo(count);
        assertThat(servers.pool().registeredBytes() / count).isBetween(1L, 64L << 10);

        for (Endpoint client : connected) {
            client.close();
        }
        for (Future<?> each : served) {
            resultOf(each);
        }
        eventually(() -> clients.pool().registeredBytes() + servers.pool().registeredBytes() == 0);
        assertThat(servers.counters().messagesSent()).isEqualTo(count);
    }

    @Test
    void oneGroupAndItsBuffersServeEveryDevice() throws Exception {
        EndpointGroup group = EndpointPair.group(testbed, EndpointPair.options());
        EndpointListener listener = group.listen(0);
        LeasedBuffer message = group.pool().acquire(9000).put(0, randomBytes(9000));
        for (String host : List.of("localhost", Testbed.HOST, Testbed.HOST6)) {
            Endpoint client = group.connect(host, listener.port());
            client.send(message, TIMEOUT);
            message = listener.accept(TIMEOUT).receive(TIMEOUT);
            assertThat(client.deviceName()).isEqualTo(host.equals("localhost") ? Device.EMBEDDED : Testbed.DEVICE);
        }
        assertThat(take(message)).isEqualTo(randomBytes(9000));
    }
}
