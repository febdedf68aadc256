package io.verbena.tests.rpc;

import static io.verbena.tests.rpc.RpcTestbed.assertWorks;
import static io.verbena.tests.rpc.RpcTestbed.replyTo;
import static io.verbena.tests.support.EndpointPair.assertFails;
import static io.verbena.tests.support.EndpointPair.numbered;
import static io.verbena.tests.support.Testbed.HOST;
import static io.verbena.tests.support.Testbed.HOUR;
import static io.verbena.tests.support.Testbed.SHORT_WAIT;
import static io.verbena.tests.support.Testbed.TIMEOUT;
import static io.verbena.tests.support.Testbed.eventually;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.EndpointGroup;
import io.verbena.EndpointOptions;
import io.verbena.LeasedBuffer;
import io.verbena.RdmaException;
import io.verbena.RdmaTimeoutException;
import io.verbena.RpcCall;
import io.verbena.RpcClient;
import io.verbena.RpcServer;
import io.verbena.tests.support.EndpointPair;
import io.verbena.tests.support.Soak;
import io.verbena.tests.support.Testbed;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingDeque;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Floods and slow clients, at the least budget. */
class RpcLoadTest {
    private static final EndpointOptions LEAST = EndpointPair.options().memoryBudget(4 << 20);
    private static final int LONGEST = 512 << 10;
    // The limits that docs/rpc.md gives, at that budget.
    private static final int MOST_IN_ALL = 248;
    private static final int MOST_EACH = 62;

    @RegisterExtension
    final Testbed testbed = new Testbed();

    private final HeldRequests handler = new HeldRequests();

    private static List<RpcCall> flood(RpcClient client, int count, int size) {
        return IntStream.range(0, count)
                .mapToObj(number -> client.callAsync(numbered(number, size), HOUR))
                .toList();
    }

    private static CompletableFuture<Integer> numberIn(RpcCall call) {
        return call.thenApply(reply -> {
            try (reply) {
                return reply.getInt(reply.length() - 4);
            }
        });
    }

    private void assertSettlesAt(int least, int most) throws Exception {
        eventually(() -> handler.count.get() >= least);
        Thread.sleep(SHORT_WAIT.toMillis());
        assertThat(handler.count).hasValueBetween(least, most);
    }

    @Test
    void aFloodWaitsAtTheClientAndWhatWasNotSentNeverArrives() throws Exception {
        var rpc = new RpcTestbed(testbed, LEAST);
        RpcClient client = rpc.clientOf(handler);
        int count = (int) Soak.sizeOr(5000);
        List<RpcCall> calls = new ArrayList<>(flood(client, count, 4));
        assertSettlesAt(MOST_EACH, MOST_EACH);
        assertFails(
                client.callAsync(new byte[1], Duration.ofMillis(1)),
                RdmaTimeoutException.class,
                "not sent in 1 ms, since the server took no more. Check the server");

        // The newest first, which would be the worst order for a search from the front of a queue.
        int expected = count;
        Map<Integer, CompletableFuture<Integer>> numbers = new HashMap<>();
        for (int at = count - 1; at >= 0; at--) {
            // The stack traces of so many cancelled calls would fill the heap if they were kept.
            RpcCall call = calls.remove(at);
            if (at < 1000 || at % 4 != 0) {
                call.cancel(false);
                expected -= call.isSent() ? 0 : 1;
            } else {
                numbers.put(at, numberIn(call));
            }
        }
        for (int answered = 0; answered < expected; answered++) {
            handler.next().echo();
        }

        for (int at = 1000; at < count; at += 4) {
            assertThat(Testbed.resultOf(numbers.get(at))).isEqualTo(at);
        }
        assertWorks(client);
        assertThat(handler.count).hasValue(expected);
        rpc.awaitEmptyPools();
    }

    @Test
    void manyFloodsShareOneLimitAndLeaveRoomForANewClient() throws Exception {
        var rpc = new RpcTestbed(testbed, LEAST);
        int port = rpc.serve(handler).port();
        List<CompletableFuture<Integer>> numbers = new ArrayList<>();
        for (int client = 0; client < 8; client++) {
            flood(rpc.clientOf(port), MOST_EACH, 4).forEach(call -> numbers.add(numberIn(call)));
        }

        assertSettlesAt(MOST_IN_ALL, MOST_IN_ALL + 8);
        assertWorks(rpc.clientOf(port));

        for (int answered = 0; answered < numbers.size(); answered++) {
            handler.next().echo();
        }
        for (int at = 0; at < numbers.size(); at++) {
            assertThat(Testbed.resultOf(numbers.get(at))).isEqualTo(at % MOST_EACH);
        }
    }

    private RpcServer serveLongReplies(RpcTestbed rpc, int threads) throws Exception {
        ExecutorService executor = Executors.newFixedThreadPool(threads);
        testbed.own(executor::shutdownNow);
        return rpc.serve(0, executor, (caller, request) -> {
            if (request.length() == 0) {
                return completedFuture(request);
            }
            LeasedBuffer reply = rpc.servers.pool().acquire(LONGEST, TIMEOUT);
            return completedFuture(reply.putInt(LONGEST - 4, request.getInt(0)));
        });
    }

    @Test
    void longRequestsAndLongRepliesAllGetThrough() throws Exception {
        var rpc = new RpcTestbed(testbed, LEAST);
        int port = serveLongReplies(rpc, 8).port();
        List<RpcClient> clients =
                IntStream.range(0, 6).mapToObj(at -> rpc.clientOf(port)).toList();

        List<CompletableFuture<Integer>> numbers = IntStream.range(0, 120)
                .mapToObj(at -> numberIn(clients.get(at % 6).callAsync(numbered(at, at % 5 == 0 ? 4 : LONGEST), HOUR)))
                .toList();

        for (int at = 0; at < numbers.size(); at++) {
            assertThat(Testbed.resultOf(numbers.get(at))).isEqualTo(at);
        }
        rpc.awaitEmptyPools();
    }

    /** Returns the calls of a client that never closes a reply, and so soon takes no more. */
    private List<RpcCall> stall(RpcTestbed rpc, int port) throws Exception {
        RpcClient client = rpc.clientOf(port);
        assertWorks(client);
        // Kept replies fill their share, and the program's own buffer leaves little to borrow.
        testbed.own(rpc.clients.pool().acquire(2 << 20));
        List<RpcCall> calls = flood(client, 200, 4);
        calls.forEach(call -> call.thenAccept(Testbed::keepReachable));
        return calls;
    }

    @Test
    void aClientThatTakesNoRepliesLeavesMemoryForTheOthers() throws Exception {
        var rpc = new RpcTestbed(testbed, LEAST);
        int port = serveLongReplies(rpc, 1).port();
        List<RpcCall> stalled = stall(rpc, port);
        eventually(() -> rpc.servers.pool().leasedBytes() >= 2 * LONGEST
                && stalled.get(1).isDone());

        EndpointGroup others = EndpointPair.group(testbed, LEAST);
        RpcClient other = testbed.own(others.openRpcClient(HOST, port));
        for (int round = 0; round < 10; round++) {
            assertThat(replyTo(other.callAsync(new byte[4], TIMEOUT))).hasSize(LONGEST);
        }
        assertThat(stalled.get(20)).isNotDone();
    }

    @Test
    void handlersStartInOrderAndOnlyWhileTheirRepliesWouldFit() throws Exception {
        var rpc = new RpcTestbed(testbed, LEAST);
        var tasks = new LinkedBlockingDeque<Runnable>();
        RpcClient client = rpc.clientOf(rpc.serve(0, tasks::add, handler).port());
        // With no room for it at the client, the first reply waits at the server.
        EndpointPair filler = EndpointPair.join(rpc.servers, rpc.clients);
        testbed.own(rpc.clients.pool().acquire(2 << 20));
        for (int kept = 0; kept < 3; kept++) {
            filler.client().send(new byte[LONGEST], TIMEOUT);
            testbed.own(filler.server().receive(TIMEOUT));
        }
        flood(client, 10, 4);
        eventually(() -> tasks.size() == 10);

        tasks.removeLast().run();
        tasks.removeLast().run();
        HeldRequests.Held first = handler.next();
        assertThat(first.request().getInt(0)).isZero();
        first.reply().complete(rpc.servers.pool().acquire(LONGEST));
        List.copyOf(tasks).forEach(Runnable::run);

        assertThat(handler.count).hasValue(2);
    }

    @Test
    void aShortCallPassesALongOneThatWaitsForMemory() throws Exception {
        var rpc = new RpcTestbed(testbed, LEAST);
        RpcClient client = rpc.clientOf((caller, request) -> completedFuture(request));
        LeasedBuffer half = rpc.clients.pool().acquire(2 << 20);
        RpcCall waiting = client.callAsync(new byte[LONGEST], HOUR);

        assertWorks(client);

        assertThat(waiting.isSent()).isFalse();
        half.close();
        assertThat(replyTo(waiting)).hasSize(LONGEST);
    }

    @Test
    void aTimeoutBlamesRepliesThatFillTheClientsPool() throws Exception {
        var rpc = new RpcTestbed(testbed, LEAST);
        RpcClient client = rpc.clientOf(serveLongReplies(rpc, 1).port());
        testbed.own(rpc.clients.pool().acquire(2 << 20));
        flood(client, 8, 4).forEach(call -> call.thenAccept(Testbed::keepReachable));

        eventually(() -> client.callAsync(new byte[4], SHORT_WAIT)
                .handle((reply, failure) -> String.valueOf(failure))
                .join()
                .contains("Replies that are still open fill this side's pool"));
    }

    @Test
    void aClientThatTakesNoRepliesIsDisconnectedInTheEnd() throws Exception {
        var rpc = new RpcTestbed(testbed, LEAST.keepalive(Duration.ofMillis(500)));

        List<RpcCall> stalled = stall(rpc, serveLongReplies(rpc, 8).port());

        assertFails(stalled.get(199), RdmaException.class);
        eventually(() -> rpc.servers.pool().openBuffers() + rpc.servers.pool().leasedBytes() == 0);
    }
}
