package io.verbena.examples.rdmacore;

import io.verbena.Access;
import io.verbena.AddressHandle;
import io.verbena.Completion;
import io.verbena.CompletionQueue;
import io.verbena.Device;
import io.verbena.MemoryRegion;
import io.verbena.PostSend;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.QueuePairOptions;
import io.verbena.RdmaTimeoutException;
import io.verbena.ReceiveRequest;
import io.verbena.RouteOptions;
import io.verbena.SendRequest;
import io.verbena.Transport;
import io.verbena.examples.support.Flags;
import java.io.IOException;
import java.net.InetAddress;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/** One queue pair of {@link Udaddy} or {@link Mckey}, which sends or receives a fixed number of datagrams. */
final class DatagramNode implements AutoCloseable {
    static final String FLAGS = "[-b OWN_ADDRESS] [-c QUEUE_PAIRS] [-C MESSAGES] [-S SIZE] [-w SECONDS]";

    final QueuePair queuePair;
    private final ProtectionDomain domain;
    private final CompletionQueue sends;
    private final CompletionQueue receives;
    private final MemoryRegion region;
    private final int count;
    private final int size;
    private final Duration timeout;

    DatagramNode(Device device, int port, Flags flags) throws IOException {
        count = flags.number('C', 10, 1, device.maxQueueDepth());
        size = flags.number('S', 100, 1, device.port(port).activeMtu());
        timeout = Duration.ofSeconds(flags.number('w', 30, 1, Integer.MAX_VALUE));
        domain = device.createProtectionDomain();
        sends = device.createCompletionQueue(count);
        receives = device.createCompletionQueue(count);
        region = domain.allocate(size, Access.LOCAL_WRITE);
        var options = QueuePairOptions.defaults()
                .transport(Transport.UNRELIABLE_DATAGRAM)
                .port(port)
                .sendDepth(count)
                .receiveDepth(count);
        queuePair = domain.createQueuePair(sends, receives, options);
        // A datagram that finds no receive is lost, so all are posted first.
        for (int i = 0; i < count; i++) {
            queuePair.postReceive(ReceiveRequest.into(region, 0, size));
        }
    }

    static int queuePairCount(Flags flags) {
        return flags.number('c', 1, 1, 1024);
    }

    static RouteOptions routeOptions(Flags flags) throws IOException {
        RouteOptions options = RouteOptions.defaults();
        return flags.has('b') ? options.source(InetAddress.getByName(flags.text('b', ""))) : options;
    }

    /** Each datagram's immediate data is the number of the queue pair to answer. */
    void send(AddressHandle destination, int number) throws IOException, InterruptedException {
        var datagram = SendRequest.send(region, 0, size)
                .immediate(queuePair.number())
                .to(destination, number, destination.queueKey());
        try (PostSend send = queuePair.prepareSend(datagram.signaled())) {
            for (int i = 0; i < count; i++) {
                send.execute();
            }
        }
        // Closing the queue pair would drop the datagrams that have not been sent yet.
        for (int i = 0; i < count; i++) {
            sends.await(timeout).check();
        }
        System.out.println("Sent " + count + " datagrams on " + domain.device());
    }

    /** Waits for all the datagrams, and returns the first one's completion. */
    Completion receive() throws IOException, InterruptedException {
        List<Completion> arrived = new ArrayList<>();
        try {
            while (arrived.size() < count) {
                arrived.add(receives.await(timeout).check());
            }
        } catch (RdmaTimeoutException e) {
            throw new IOException(
                    "Gave up after " + timeout.toSeconds() + " s: " + (count - arrived.size()) + " of " + count
                            + " datagrams were lost. Nothing repeats a datagram; check that both sides have the same"
                            + " -c, -C and -S.",
                    e);
        }
        System.out.println(
                "Received " + count + " datagrams of " + arrived.get(0).length() + " bytes on " + domain.device());
        return arrived.get(0);
    }

    @Override
    public void close() {
        queuePair.close();
        region.close();
        receives.close();
        sends.close();
        domain.close();
    }
}
