package io.verbena.tests.verbs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.verbena.Completion;
import io.verbena.CompletionStatus;
import io.verbena.Connection;
import io.verbena.ConnectionLostException;
import io.verbena.MemoryRegion;
import io.verbena.PollCompletions;
import io.verbena.PostReceive;
import io.verbena.PostSend;
import io.verbena.ReceiveRequest;
import io.verbena.tests.support.Side;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class LifetimeContractTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    @Test
    void childrenKeepWorkingWhenTheirParentsClose() throws Exception {
        Testbed.Pair pair = testbed.pair();
        Side client = pair.client();
        client.device.close();
        client.domain.close();
        client.receives.close();
        client.region.putLong(0, 5);

        client.perform(client.write(pair.server().region, 0, 8));

        assertThat(pair.server().region.getLong(0)).isEqualTo(5);
        assertThatThrownBy(() -> client.domain.allocate(8))
                .isInstanceOf(IllegalStateException.class)
                .hasMessageContaining("the protection domain is closed");
        assertThatThrownBy(client.device::createProtectionDomain)
                .isInstanceOf(IllegalStateException.class)
                .hasMessageContaining("the device is closed");
    }

    @ParameterizedTest
    @ValueSource(strings = {"prepared send", "queue pair", "memory region"})
    void aPreparedSendIsRefusedOnceAnythingThatItNeedsIsClosed(String what) throws Exception {
        Testbed.Pair pair = testbed.pair();
        Side client = pair.client();
        PostSend write = client.queuePair.prepareSend(
                client.write(pair.server().region, 0, 8).signaled());
        for (int run = 0; run < 2; run++) {
            write.execute();
            client.sent();
        }

        Map.<String, AutoCloseable>of(
                        "prepared send", write, "queue pair", client.queuePair, "memory region", client.region)
                .get(what)
                .close();

        write.request(0).id(1);
        assertThatThrownBy(write::execute)
                .isInstanceOf(IllegalStateException.class)
                .hasMessage("Cannot post a send: the %s is closed. Keep it open while it is in use.", what);
    }

    @Test
    void aConnectionsDeviceOutlastsIt() throws Exception {
        Connection connection = testbed.resolve(Testbed.HOST, 1);

        connection.close();

        assertThat(testbed.own(connection.device().createCompletionQueue(8)).capacity())
                .isGreaterThanOrEqualTo(8);
    }

    @Test
    void aWriteSucceedsEvenIfItsTargetClosesAsSoonAsItLands() throws Exception {
        Testbed.Pair pair = testbed.pair();
        Side client = pair.client();
        client.region.putLong(0, 1);

        for (int round = 0; round < (Testbed.IN_LAB ? 20 : 1000); round++) {
            MemoryRegion target = pair.server().register(ByteBuffer.allocateDirect(8), Testbed.allRights());
            client.queuePair.postSend(client.write(target, 0, 8).signaled());
            while (target.getLongAcquire(0) == 0) {
                Thread.onSpinWait();
            }
            target.close();

            assertThat(client.sends.await(Testbed.TIMEOUT).status()).isEqualTo(CompletionStatus.SUCCESS);
        }
    }

    @Test
    void aClosedRegionRefusesItsAccessors() throws Exception {
        MemoryRegion region = testbed.side().region;

        region.close();

        assertThatThrownBy(() -> region.getLong(0))
                .isInstanceOf(IllegalStateException.class)
                .hasMessageContaining("closed");
    }

    @Test
    void completionsGoWithTheirQueuePair() throws Exception {
        Testbed.Pair pair = testbed.pair();
        Side server = pair.server();
        server.receive(9, 0, 8);
        pair.client().perform(pair.client().send(8));
        Thread.sleep(Testbed.SHORT_WAIT.toMillis());

        server.queuePair.close();

        // Soft-RoCE is laxer than mlx5, and keeps them.
        assertThat(server.receives.poll(8)).hasSize(Testbed.IN_LAB ? 1 : 0);
    }

    /** Closes everything in a seeded order, twice over, while other threads are inside the data path. */
    @Test
    void anyCloseOrderIsSafeAgainstRunningCalls() throws Exception {
        for (int seed = 0; seed < (Testbed.IN_LAB ? 8 : 150); seed++) {
            Testbed.Pair pair = testbed.pair();
            List<AutoCloseable> everything = new ArrayList<>();
            var running = new CountDownLatch(2);
            List<Future<Object>> threads = List.of(
                    postUntilClosed(pair.client(), pair.server(), everything, running),
                    postUntilClosed(pair.server(), pair.client(), everything, running));
            running.await();
            Thread.sleep(seed % 3);

            everything.addAll(List.copyOf(everything));
            Collections.shuffle(everything, new Random(seed));
            for (AutoCloseable object : everything) {
                object.close();
            }

            for (Future<Object> thread : threads) {
                assertThatThrownBy(() -> Testbed.resultOf(thread))
                        .as("seed %d", seed)
                        .cause()
                        .isInstanceOf(IllegalStateException.class)
                        .hasMessageContaining("is closed");
            }
        }
    }

    private static Future<Object> postUntilClosed(
            Side side, Side peer, List<AutoCloseable> everything, CountDownLatch running) throws IOException {
        PostSend send = side.queuePair.prepareSend(
                side.send(16).inline().signaled(),
                side.write(peer.region, 0, 4096).signaled(),
                side.read(peer.region, 0, 4096).signaled(),
                side.send(1000).signaled());
        PostReceive receive = side.queuePair.prepareReceive(
                ReceiveRequest.into(side.region, 0, 4096), ReceiveRequest.into(side.region, 0, 4096));
        PollCompletions sent = side.sends.preparePoll(8);
        PollCompletions received = side.receives.preparePoll(8);
        everything.addAll(List.of(
                side.device,
                side.domain,
                side.sends,
                side.receives,
                side.queuePair,
                side.region,
                side.connection,
                send,
                receive,
                sent,
                received));
        return Testbed.inBackground(() -> {
            while (true) {
                running.countDown();
                try {
                    receive.execute();
                    send.executeAndPoll(sent);
                } catch (UncheckedIOException e) {
                    assertThat(Testbed.IS_IWARP).as("%s", e).isTrue();
                }
                received.execute();
                Thread.yield();
            }
        });
    }

    /** Two threads on one call may pair one offset with another length, which a driver would copy unchecked. */
    @Test
    void aRaceOnAnInlineRequestCannotReachOutsideItsRegion() throws Exception {
        Testbed.Pair pair = testbed.pair();
        Side client = pair.client();
        PostSend write = client.queuePair.prepareSend(
                client.write(pair.server().region, 0, 1).inline().signaled());
        PollCompletions poll = client.sends.preparePoll(16);
        var stop = new AtomicBoolean();
        Future<Object> editor = Testbed.inBackground(() -> {
            while (!stop.get()) {
                write.request(0).range(Side.REGION_SIZE - 1, 1).range(0, 64);
            }
            return stop;
        });

        Set<CompletionStatus> statuses = new HashSet<>();
        for (int run = 0; run < (Testbed.IN_LAB ? 1000 : 50_000); run++) {
            try {
                write.execute();
                poll.await(Testbed.TIMEOUT);
                statuses.add(poll.completion(0).status());
            } catch (IndexOutOfBoundsException torn) {
                assertThat(torn).hasMessageContaining("64 bytes at offset 8191");
            }
        }
        stop.set(true);

        Testbed.resultOf(editor);
        assertThat(statuses).containsExactly(CompletionStatus.SUCCESS);
    }

    @Test
    void onceARegionIsClosedThePeerWritesToItNoMore() throws Exception {
        Testbed.Pair pair = testbed.pair();
        Side client = pair.client();
        ByteBuffer buffer = ByteBuffer.allocateDirect(8);
        MemoryRegion target = pair.server().register(buffer, Testbed.allRights());
        client.region.putLong(0, 1);
        Future<?> writer = Testbed.inBackground(() -> {
            if (Testbed.IS_IWARP) {
                writeUntilTheConnectionEnds(client, target);
            } else {
                writeUntilRefused(client, target);
            }
            return null;
        });
        Testbed.eventually(() -> target.getLongAcquire(0) == 1);

        target.close();
        buffer.putLong(0, 0);

        Testbed.resultOf(writer);
        assertThat(buffer.getLong(0)).isZero();
    }

    private static void writeUntilRefused(Side client, MemoryRegion target) throws Exception {
        Completion last;
        do {
            last = client.attempt(client.write(target, 0, 8));
        } while (last.succeeded());
        assertThat(last.status()).isEqualTo(CompletionStatus.REMOTE_ACCESS_ERROR);
    }

    /** It waits for no completion, since Soft-iWARP loses a request that is posted just as its connection fails. */
    private static void writeUntilTheConnectionEnds(Side client, MemoryRegion target) {
        assertThatThrownBy(() -> {
                    while (true) {
                        client.queuePair.postSend(client.write(target, 0, 8).signaled());
                        client.sends.poll(16);
                    }
                })
                .isInstanceOf(ConnectionLostException.class);
    }
}
