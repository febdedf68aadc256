package io.verbena.examples.verbs;

import io.verbena.Access;
import io.verbena.CompletionQueue;
import io.verbena.Connection;
import io.verbena.ConnectionOptions;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.PollCompletions;
import io.verbena.PostSend;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.SendRequest;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.FutureTask;
import org.jspecify.annotations.Nullable;

/**
 * Clients increment two counters in a server's memory, one by fetch-and-add and one by compare-and-swap. The server's
 * own code takes no part.
 *
 * <p>All sides run in this JVM. Give an address of this host's RDMA interface to use that device.
 */
public final class AtomicCounter {
    private static final Duration TIMEOUT = Duration.ofSeconds(60);
    private static final int CLIENTS = 3;
    private static final int INCREMENTS = 200;

    public static void main(String[] args) throws Exception {
        String host = args.length > 0 ? args[0] : "localhost";
        try (Listener listener = Listener.bind(0);
                Connection probe = Connection.resolve(host, listener.port());
                ProtectionDomain domain = probe.device().createProtectionDomain();
                CompletionQueue queue = probe.device().createCompletionQueue(1024);
                MemoryRegion counters = domain.allocate(16, Access.LOCAL_WRITE, Access.REMOTE_ATOMIC)) {
            byte[] addressAndKey = ByteBuffer.allocate(12)
                    .putLong(counters.address())
                    .putInt(counters.remoteKey())
                    .array();
            List<FutureTask<Void>> clients = new ArrayList<>();
            List<AutoCloseable> serverResources = new ArrayList<>();
            while (clients.size() < CLIENTS) {
                var client = new FutureTask<Void>(() -> count(host, listener.port()));
                new Thread(client).start();
                clients.add(client);
                Connection connection = listener.awaitRequest(TIMEOUT);
                QueuePair queuePair = domain.createQueuePair(queue);
                serverResources.addAll(List.of(connection, queuePair));
                connection.accept(queuePair, ConnectionOptions.defaults().privateData(addressAndKey));
            }
            for (FutureTask<Void> client : clients) {
                client.get();
            }
            for (AutoCloseable object : serverResources) {
                object.close();
            }
            System.out.println(CLIENTS + " clients counted " + INCREMENTS + " each on " + probe.device() + ": "
                    + counters.getLong(0) + " by fetch-and-add, " + counters.getLong(8) + " by compare-and-swap");
        }
    }

    private static @Nullable Void count(String host, int port) throws IOException, InterruptedException {
        try (Connection connection = Connection.resolve(host, port);
                ProtectionDomain domain = connection.device().createProtectionDomain();
                CompletionQueue queue = connection.device().createCompletionQueue(256);
                QueuePair queuePair = domain.createQueuePair(queue);
                MemoryRegion fetched = domain.allocate(8, Access.LOCAL_WRITE)) {
            connection.connect(queuePair);
            ByteBuffer addressAndKey = ByteBuffer.wrap(connection.privateData());
            long address = addressAndKey.getLong();
            int key = addressAndKey.getInt();
            PostSend add = queuePair.prepareSend(
                    SendRequest.fetchAndAdd(fetched, 0, address, key, 1).signaled());
            PostSend swap = queuePair.prepareSend(SendRequest.compareAndSwap(fetched, 0, address + 8, key, 0, 1)
                    .signaled());
            PollCompletions poll = queue.preparePoll(1);

            for (int i = 0; i < INCREMENTS; i++) {
                perform(add, poll);
            }
            // A swap that loses the race fetches the value to try next.
            for (long guess = 0, done = 0; done < INCREMENTS; ) {
                swap.request(0).compareAndSwap(guess, guess + 1);
                perform(swap, poll);
                boolean won = fetched.getLong(0) == guess;
                done += won ? 1 : 0;
                guess = won ? guess + 1 : fetched.getLong(0);
            }
            return null;
        }
    }

    private static void perform(PostSend atomic, PollCompletions poll) throws IOException, InterruptedException {
        atomic.execute();
        poll.await(TIMEOUT);
        poll.completion(0).check();
    }
}
