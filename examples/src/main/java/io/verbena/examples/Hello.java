package io.verbena.examples;

import io.verbena.Access;
import io.verbena.Completion;
import io.verbena.CompletionQueue;
import io.verbena.Connection;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.concurrent.FutureTask;

/** Sends one message from a client to a server, both in this JVM. */
public final class Hello {
    private static final Duration TIMEOUT = Duration.ofSeconds(10);

    public static void main(String[] args) throws Exception {
        try (Listener listener = Listener.bind(0)) {
            var client = new FutureTask<>(() -> send("localhost", listener.port(), "Hello, RDMA"));
            new Thread(client).start();
            try (Connection connection = listener.awaitRequest(TIMEOUT);
                    ProtectionDomain domain = connection.device().createProtectionDomain();
                    CompletionQueue queue = connection.device().createCompletionQueue(256);
                    QueuePair queuePair = domain.createQueuePair(queue);
                    MemoryRegion region = domain.allocate(64, Access.LOCAL_WRITE)) {
                queuePair.postReceive(ReceiveRequest.into(region, 0, 64));
                connection.accept(queuePair);
                int length = (int) queue.await(TIMEOUT).check().length();
                System.out.println(StandardCharsets.UTF_8.decode(region.buffer(0, length)));
                client.get();
            }
        }
    }

    private static Completion send(String host, int port, String text) throws Exception {
        byte[] bytes = text.getBytes(StandardCharsets.UTF_8);
        try (Connection connection = Connection.resolve(host, port);
                ProtectionDomain domain = connection.device().createProtectionDomain();
                CompletionQueue queue = connection.device().createCompletionQueue(256);
                QueuePair queuePair = domain.createQueuePair(queue);
                MemoryRegion region = domain.allocate(bytes.length)) {
            connection.connect(queuePair);
            region.put(0, bytes);
            queuePair.postSend(SendRequest.send(region, 0, bytes.length).signaled());
            return queue.await(TIMEOUT).check();
        }
    }
}
