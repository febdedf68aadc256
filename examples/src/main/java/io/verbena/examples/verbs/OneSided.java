package io.verbena.examples.verbs;

import io.verbena.Access;
import io.verbena.CompletionQueue;
import io.verbena.Connection;
import io.verbena.ConnectionOptions;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.SendRequest;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.concurrent.FutureTask;

/**
 * Reads and writes a server's memory with one-sided operations, in which the server's own code takes no part.
 *
 * <p>Both sides run in this JVM. Give an address of this host's RDMA interface to use that device.
 */
public final class OneSided {
    private static final Duration TIMEOUT = Duration.ofSeconds(30);

    public static void main(String[] args) throws Exception {
        try (Listener listener = Listener.bind(0)) {
            var server = new FutureTask<>(() -> expose(listener));
            new Thread(server).start();
            increment(args.length > 0 ? args[0] : "localhost", listener.port());
            System.out.println("The server now holds " + server.get());
        }
    }

    private static long expose(Listener listener) throws IOException, InterruptedException {
        try (Connection connection = listener.awaitRequest(TIMEOUT);
                ProtectionDomain domain = connection.device().createProtectionDomain();
                CompletionQueue queue = connection.device().createCompletionQueue(256);
                QueuePair queuePair = domain.createQueuePair(queue);
                MemoryRegion cell = domain.allocate(8, Access.LOCAL_WRITE, Access.REMOTE_WRITE, Access.REMOTE_READ)) {
            cell.putLong(0, 41);
            // The address and the key are all that a peer needs.
            byte[] addressAndKey = ByteBuffer.allocate(12)
                    .putLong(cell.address())
                    .putInt(cell.remoteKey())
                    .array();
            connection.accept(queuePair, ConnectionOptions.defaults().privateData(addressAndKey));
            connection.awaitDisconnect(TIMEOUT);
            return cell.getLong(0);
        }
    }

    private static void increment(String host, int port) throws IOException, InterruptedException {
        try (Connection connection = Connection.resolve(host, port);
                ProtectionDomain domain = connection.device().createProtectionDomain();
                CompletionQueue queue = connection.device().createCompletionQueue(256);
                QueuePair queuePair = domain.createQueuePair(queue);
                MemoryRegion copy = domain.allocate(8, Access.LOCAL_WRITE)) {
            connection.connect(queuePair);
            ByteBuffer addressAndKey = ByteBuffer.wrap(connection.privateData());
            long address = addressAndKey.getLong();
            int key = addressAndKey.getInt();

            queuePair.postSend(SendRequest.read(copy, 0, 8, address, key).signaled());
            queue.await(TIMEOUT).check();
            System.out.println("Read " + copy.getLong(0) + " from the server on " + connection.device());

            copy.putLong(0, copy.getLong(0) + 1);
            queuePair.postSend(SendRequest.write(copy, 0, 8, address, key).signaled());
            queue.await(TIMEOUT).check();
        }
    }
}
