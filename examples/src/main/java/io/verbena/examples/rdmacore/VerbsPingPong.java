package io.verbena.examples.rdmacore;

import io.verbena.Access;
import io.verbena.Completion;
import io.verbena.CompletionQueue;
import io.verbena.ConnectionOptions;
import io.verbena.Device;
import io.verbena.IdleStrategy;
import io.verbena.MemoryRegion;
import io.verbena.PollCompletions;
import io.verbena.PostReceive;
import io.verbena.PostSend;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.QueuePairAddress;
import io.verbena.QueuePairOptions;
import io.verbena.ReceiveRequest;
import io.verbena.Route;
import io.verbena.SendRequest;
import io.verbena.SharedReceiveQueue;
import io.verbena.Transport;
import io.verbena.examples.support.Flags;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Locale;

/**
 * rdma-core's {@code ibv_rc_pingpong}, {@code ibv_uc_pingpong}, {@code ibv_ud_pingpong} and {@code ibv_srq_pingpong}.
 * They use no connection manager: the queue pairs' addresses travel over TCP.
 */
public final class VerbsPingPong {
    /** Which of the four tools to imitate. */
    public enum Kind {
        RC(Transport.RELIABLE_CONNECTED, "[-m MTU] "),
        UC(Transport.UNRELIABLE_CONNECTED, "[-m MTU] "),
        UD(Transport.UNRELIABLE_DATAGRAM, ""),
        SRQ(Transport.RELIABLE_CONNECTED, "[-m MTU] [-q QUEUE_PAIRS] ");

        private final Transport transport;
        private final String usage;

        Kind(Transport transport, String ownFlags) {
            this.transport = transport;
            this.usage = name().toLowerCase(Locale.ROOT)
                    + "-pingpong [-p PORT] [-d DEVICE] [-i DEVICE_PORT] [-g GID_INDEX] [-s SIZE] " + ownFlags
                    + "[-n ITERATIONS] [-r RECEIVES] [-l SERVICE_LEVEL] [-e] [-c] [HOST]";
        }
    }

    private static final Duration TIMEOUT = Duration.ofSeconds(30);
    private static final int QUEUE_KEY = 0x1111_1111;
    private static final int PAGE = 4096;
    private static final byte FILLER = 0x7b;

    private final Kind kind;
    private final Flags flags;
    private final int size;
    private final int iterations;
    private final boolean isClient;
    private final List<QueuePair> queuePairs = new ArrayList<>();
    private final List<PostSend> sends = new ArrayList<>();
    private final Deque<AutoCloseable> opened = new ArrayDeque<>();

    private VerbsPingPong(Kind kind, Flags flags) {
        this.kind = kind;
        this.flags = flags;
        size = flags.number('s', kind == Kind.UD ? 1024 : 4096, 1, 1 << 30);
        iterations = flags.number('n', 1000, 1, Integer.MAX_VALUE);
        isClient = flags.host().isPresent();
    }

    /** Runs as the client if the arguments name a host, and otherwise as the server. */
    public static void run(Kind kind, String[] args) throws Exception {
        var program = new VerbsPingPong(kind, new Flags(args, kind.usage));
        try {
            program.run();
        } finally {
            for (AutoCloseable object : program.opened) {
                object.close();
            }
        }
    }

    private <T extends AutoCloseable> T closeLater(T object) {
        opened.push(object);
        return object;
    }

    private void run() throws IOException, InterruptedException {
        Device device = closeLater(flags.has('d') ? Device.open(flags.text('d', "")) : Device.openDefault());
        int count = kind == Kind.SRQ ? flags.number('q', 16, 1, 255) : 1;
        int receives = flags.number('r', 500, count, device.maxQueueDepth());
        var options = QueuePairOptions.defaults()
                .transport(kind.transport)
                .port(flags.number('i', 1, 1, device.portCount()))
                .queueKey(QUEUE_KEY)
                .sendDepth(1)
                .receiveDepth(receives)
                .receiveSegments(1);
        options = flags.has('g') ? options.gidIndex(flags.number('g', 0, 0, 255)) : options;

        ProtectionDomain domain = closeLater(device.createProtectionDomain());
        CompletionQueue queue = closeLater(device.createCompletionQueue(receives + count));
        MemoryRegion region = closeLater(domain.allocate(size, Access.LOCAL_WRITE));
        for (long at = 0; at < size; at++) {
            region.putByte(at, isClient && flags.has('c') && at % PAGE == 0 ? 0 : FILLER);
        }
        SharedReceiveQueue shared = kind == Kind.SRQ ? closeLater(domain.createSharedReceiveQueue(options)) : null;
        while (queuePairs.size() < count) {
            QueuePair queuePair = closeLater(
                    domain.createQueuePair(queue, shared == null ? options : options.sharedReceiveQueue(shared)));
            queuePairs.add(queuePair);
            sends.add(closeLater(
                    queuePair.prepareSend(SendRequest.send(region, 0, size).signaled())));
        }
        ReceiveRequest into = ReceiveRequest.into(region, 0, size);
        PostReceive receive =
                closeLater(shared == null ? queuePairs.get(0).prepareReceive(into) : shared.prepareReceive(into));
        for (int i = 0; i < receives; i++) {
            receive.execute();
        }

        exchangeAddresses();
        long start = System.nanoTime();
        runLoop(
                receive,
                closeLater(queue.preparePoll(16))
                        .idleStrategy(flags.has('e') ? IdleStrategy.BLOCK : IdleStrategy.SPIN_THEN_BLOCK));
        double seconds = (System.nanoTime() - start) / 1e9;
        long bytes = 2L * size * iterations;
        System.out.printf(
                Locale.ROOT, "%d bytes in %.2f seconds = %.2f Mbit/sec%n", bytes, seconds, bytes * 8 / seconds / 1e6);
        System.out.printf(
                Locale.ROOT,
                "%d iters in %.2f seconds = %.2f usec/iter on %s%n",
                iterations,
                seconds,
                seconds * 1e6 / iterations,
                device);
        for (long at = 0; !isClient && flags.has('c') && at < size; at += PAGE) {
            if (region.getByte(at) != 0) {
                throw new IOException("Page " + at / PAGE + " holds invalid data. Give the client -c too.");
            }
        }
    }

    /**
     * The server connects its queue pairs before it replies, so the client may send as soon as its own are connected.
     */
    private void exchangeAddresses() throws IOException {
        int records = kind == Kind.SRQ ? 256 : 1;
        int port = flags.port(18_515);
        try (var exchange =
                isClient ? AddressExchange.connect(flags.host().orElseThrow(), port) : AddressExchange.accept(port)) {
            if (isClient) {
                exchange.send(queuePairs, records);
            }
            List<QueuePairAddress> peers = exchange.receive(kind.transport, queuePairs.size(), records);
            for (int i = 0; i < peers.size(); i++) {
                connect(i, peers.get(i).mtu(flags.number('m', 1024, 256, 4096)).queueKey(QUEUE_KEY));
            }
            if (isClient) {
                exchange.sendDone();
            } else {
                exchange.send(queuePairs, records);
                exchange.awaitDone();
            }
        }
    }

    private void connect(int index, QueuePairAddress peer) throws IOException {
        System.out.println("  remote address: " + peer);
        QueuePair queuePair = queuePairs.get(index);
        Route route = queuePair.routeTo(peer).serviceLevel(flags.number('l', 0, 0, 15));
        if (kind == Kind.UD) {
            sends.get(index).request(0).to(closeLater(queuePair.createAddressHandle(route, peer.number(), QUEUE_KEY)));
        } else {
            queuePair.connect(peer, route, ConnectionOptions.defaults());
        }
    }

    /** A queue pair sends again once its last send has completed and a message has arrived. */
    private void runLoop(PostReceive receive, PollCompletions poll) throws IOException, InterruptedException {
        int[] numbers = queuePairs.stream().mapToInt(QueuePair::number).toArray();
        int[] pendingCompletions = new int[numbers.length];
        for (int i = 0; i < numbers.length; i++) {
            pendingCompletions[i] = isClient ? 1 + sends.get(i).execute() : 1;
        }
        for (int sent = 0, received = 0; sent < iterations || received < iterations; ) {
            if (poll.execute(TIMEOUT) == 0) {
                throw new IOException("Nothing came for " + TIMEOUT.toSeconds() + " s, after " + received
                        + " messages. One was lost, or the peer has other -n or -s.");
            }
            for (int i = 0; i < poll.count(); i++) {
                Completion done = poll.completion(i).check();
                if (done.kind() == Completion.Kind.RECEIVE) {
                    received += receive.execute();
                } else {
                    sent++;
                }
                int index = 0;
                while (numbers[index] != done.queuePairNumber()) {
                    index++;
                }
                if (--pendingCompletions[index] == 0 && sent < iterations) {
                    pendingCompletions[index] = 1 + sends.get(index).execute();
                }
            }
        }
    }
}
