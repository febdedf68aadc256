package io.verbena.examples.rdmacore;

import io.verbena.Access;
import io.verbena.CompletionQueue;
import io.verbena.Connection;
import io.verbena.MemoryRegion;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import io.verbena.examples.support.Flags;
import java.io.IOException;
import java.time.Duration;

/** Sends one 16-byte message and waits for the answer, as rdma-core's {@code rdma_client} does. */
public final class RdmaClient {
    private static final Duration TIMEOUT = Duration.ofSeconds(30);
    private static final int SIZE = 16;

    public static void main(String[] args) throws IOException, InterruptedException {
        var flags = new Flags(args, "rdma-client [-s ADDRESS] [-p PORT]");
        System.out.println("rdma_client: start");
        try (Connection connection =
                        Connection.resolve(String.valueOf(flags.text('s', "127.0.0.1")), flags.port(7471));
                ProtectionDomain domain = connection.device().createProtectionDomain();
                CompletionQueue queue = connection.device().createCompletionQueue(256);
                QueuePair queuePair = domain.createQueuePair(queue);
                MemoryRegion region = domain.allocate(2 * SIZE, Access.LOCAL_WRITE)) {
            queuePair.postReceive(ReceiveRequest.into(region, 0, SIZE));
            connection.connect(queuePair);
            // Unsignaled: the answer proves that it arrived, and a failure makes a completion anyway.
            queuePair.postSend(SendRequest.send(region, SIZE, SIZE));
            long length = queue.await(TIMEOUT).check().length();
            System.out.println("rdma_client: received " + length + " bytes on " + connection.device());
        }
        System.out.println("rdma_client: end 0");
    }
}
