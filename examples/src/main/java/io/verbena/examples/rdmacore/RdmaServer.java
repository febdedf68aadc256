package io.verbena.examples.rdmacore;

import io.verbena.Access;
import io.verbena.Completion;
import io.verbena.CompletionQueue;
import io.verbena.CompletionStatus;
import io.verbena.Connection;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import io.verbena.examples.support.Flags;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.time.Duration;

/** Takes one 16-byte message and answers it, as rdma-core's {@code rdma_server} does. */
public final class RdmaServer {
    private static final Duration TIMEOUT = Duration.ofSeconds(30);
    private static final int SIZE = 16;

    public static void main(String[] args) throws IOException, InterruptedException {
        var flags = new Flags(args, "rdma-server [-s ADDRESS] [-p PORT]");
        try (Listener listener = Listener.bind(new InetSocketAddress(flags.text('s', "0.0.0.0"), flags.port(7471)))) {
            System.out.println("rdma_server: start, on port " + listener.port());
            try (Connection connection = listener.awaitRequest(Duration.ofDays(1));
                    ProtectionDomain domain = connection.device().createProtectionDomain();
                    CompletionQueue queue = connection.device().createCompletionQueue(256);
                    QueuePair queuePair = domain.createQueuePair(queue);
                    MemoryRegion region = domain.allocate(2 * SIZE, Access.LOCAL_WRITE)) {
                queuePair.postReceive(ReceiveRequest.into(region, 0, SIZE));
                connection.accept(queuePair);
                long length = queue.await(TIMEOUT).check().length();
                System.out.println("rdma_server: received " + length + " bytes on " + connection.device());

                queuePair.postSend(SendRequest.send(region, SIZE, SIZE).signaled());
                Completion answer = queue.await(TIMEOUT);
                // The client leaves as soon as it has the answer, and that can overtake the acknowledgement.
                if (answer.status() != CompletionStatus.FLUSHED) {
                    answer.check();
                }
            }
        }
        System.out.println("rdma_server: end 0");
    }
}
