package io.verbena.examples;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.verbena.Access;
import io.verbena.CompletionQueue;
import io.verbena.Connection;
import io.verbena.ConnectionOptions;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.PostSend;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import java.time.Duration;

/** Sends a greeting in two messages, with one stateful call. The README shows this program. */
public final class Hello {
    public static void main(String[] args) throws Exception {
        Duration timeout = Duration.ofSeconds(10);
        // Both ends are in this JVM, so they share a region: 64 bytes to send from, and 64 to receive into.
        try (Listener listener = Listener.bind(0);
                Connection client = Connection.resolve("localhost", listener.port());
                ProtectionDomain domain = client.device().createProtectionDomain();
                MemoryRegion region = domain.allocate(128, Access.LOCAL_WRITE);
                CompletionQueue sent = client.device().createCompletionQueue(256);
                CompletionQueue received = client.device().createCompletionQueue(256);
                QueuePair sender = domain.createQueuePair(sent);
                QueuePair receiver = domain.createQueuePair(received)) {
            client.startConnect(sender, ConnectionOptions.defaults());
            SendRequest request = SendRequest.send(region, 0, 64).signaled();
            try (Connection server = listener.awaitRequest(timeout);
                    PostSend send = sender.prepareSend(request)) { // Prepare the call once,
                server.accept(receiver);
                for (String word : new String[] {"Hello, ", "RDMA\n"}) {
                    receiver.postReceive(ReceiveRequest.into(region, 64, 64));
                    byte[] bytes = word.getBytes(UTF_8);
                    region.put(0, bytes);
                    send.request(0).length(bytes.length); // change it in place,
                    send.execute(); // and run it again.
                    sent.await(timeout).check();
                    int length = (int) received.await(timeout).check().length();
                    System.out.print(UTF_8.decode(region.buffer(64, length)));
                }
            }
        }
    }
}
