package io.verbena.examples.verbs;

import io.verbena.Access;
import io.verbena.CompletionQueue;
import io.verbena.Device;
import io.verbena.MemoryRegion;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.QueuePairAddress;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;

/** Connects two queue pairs on one port with no connection manager, and sends a message between them. */
public final class Loopback {
    public static void main(String[] args) throws IOException, InterruptedException {
        byte[] message = "Hello, loopback".getBytes(StandardCharsets.UTF_8);
        try (Device device = args.length > 0 ? Device.open(args[0]) : Device.openDefault();
                ProtectionDomain domain = device.createProtectionDomain();
                CompletionQueue sent = device.createCompletionQueue(256);
                CompletionQueue arrived = device.createCompletionQueue(256);
                MemoryRegion region = domain.allocate(128, Access.LOCAL_WRITE);
                QueuePair sender = domain.createQueuePair(sent);
                QueuePair receiver = domain.createQueuePair(arrived)) {
            // Between two programs, this text would travel over any channel that they have.
            String text = receiver.address().toString();
            System.out.println("The receiver is " + text);
            sender.connect(QueuePairAddress.parse(text));
            receiver.connect(sender.address());

            receiver.postReceive(ReceiveRequest.into(region, 64, 64));
            region.put(0, message);
            sender.postSend(SendRequest.send(region, 0, message.length).signaled());
            sent.await(Duration.ofSeconds(30)).check();
            int length = (int) arrived.await(Duration.ofSeconds(30)).check().length();
            System.out.println(StandardCharsets.UTF_8.decode(region.buffer(64, length)) + " on " + device);
        }
    }
}
