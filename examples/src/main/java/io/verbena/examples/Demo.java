package io.verbena.examples;

import io.verbena.Access;
import io.verbena.CompletionQueue;
import io.verbena.Connection;
import io.verbena.ConnectionOptions;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.Opcode;
import io.verbena.PollCompletions;
import io.verbena.PostReceive;
import io.verbena.PostSend;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.QueuePairOptions;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;

/**
 * Starts a second JVM, then times messages to it, writes to its memory and reads from it, checking each.
 *
 * <p>Give an address of this host's RDMA interface to use that device.
 */
public final class Demo {
    private static final Duration TIMEOUT = Duration.ofSeconds(30);
    private static final Duration TIME_PER_STEP = Duration.ofSeconds(1);
    private static final int SIZE = 64;
    private static final int RECEIVES = 64;

    // Offsets in each side's region. The peer reads and writes at REMOTE_OFFSET.
    private static final int SEND_OFFSET = 0;
    private static final int RECEIVE_OFFSET = SIZE;
    private static final int REMOTE_OFFSET = 2 * SIZE;

    /** The message with which a side says that it has finished its measurements. */
    private static final long END_OF_TURN = -1;

    private final MemoryRegion region;
    private final PostSend post;
    private final PostReceive receive;
    private final PollCompletions sent;
    private final PollCompletions received;

    private Demo(QueuePair queuePair, MemoryRegion region, CompletionQueue sends, CompletionQueue receives)
            throws IOException {
        this.region = region;
        post = queuePair.prepareSend(SendRequest.send(region, SEND_OFFSET, SIZE).signaled());
        receive = queuePair.prepareReceive(ReceiveRequest.into(region, RECEIVE_OFFSET, SIZE));
        sent = sends.preparePoll(1);
        received = receives.preparePoll(1);
        for (int i = 0; i < RECEIVES; i++) {
            receive.execute();
        }
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        if (args.length == 2) {
            try (Connection connection = Connection.resolve(args[0], Integer.parseInt(args[1]))) {
                run(connection, false);
            }
            return;
        }
        try (Listener listener = Listener.bind(0)) {
            Process second = new ProcessBuilder(
                            System.getProperty("java.home") + "/bin/java",
                            "--enable-native-access=ALL-UNNAMED",
                            "-cp",
                            System.getProperty("java.class.path"),
                            Demo.class.getName(),
                            args.length > 0 ? args[0] : "localhost",
                            "" + listener.port())
                    .inheritIO()
                    .start();
            try (Connection connection = listener.awaitRequest(TIMEOUT)) {
                System.out.printf(
                        "JVM A (process %d) and JVM B (process %d) meet on the device \"%s\".%n%n",
                        ProcessHandle.current().pid(), second.pid(), connection.device());
                System.out.printf(
                        "%-46s %10s %10s %10s%n",
                        "Stateful calls, 64 bytes, each one checked", "times", "median", "99%");
                run(connection, true);
                if (second.waitFor() != 0) {
                    throw new IOException("The second JVM failed.");
                }
            } finally {
                second.destroy();
            }
        }
    }

    private static void run(Connection connection, boolean isServer) throws IOException, InterruptedException {
        try (ProtectionDomain domain = connection.device().createProtectionDomain();
                CompletionQueue sends = connection.device().createCompletionQueue(128);
                CompletionQueue receives = connection.device().createCompletionQueue(128);
                QueuePair queuePair = domain.createQueuePair(sends, receives, QueuePairOptions.defaults());
                MemoryRegion region =
                        domain.allocate(3 * SIZE, Access.LOCAL_WRITE, Access.REMOTE_WRITE, Access.REMOTE_READ)) {
            var side = new Demo(queuePair, region, sends, receives);
            ByteBuffer mine = ByteBuffer.allocate(12)
                    .putLong(region.address() + REMOTE_OFFSET)
                    .putInt(region.remoteKey());
            var options = ConnectionOptions.defaults().privateData(mine.array());
            if (isServer) {
                connection.accept(queuePair, options);
            } else {
                connection.connect(queuePair, options);
            }
            ByteBuffer theirs = ByteBuffer.wrap(connection.privateData());
            side.post.request(0).remoteAddress(theirs.getLong()).remoteKey(theirs.getInt());
            if (isServer) {
                time("A sends to B, and B answers", side::exchange);
                time("A writes B's memory, and reads it back", side::writeAndRead);
                side.send(END_OF_TURN);
                side.echoUntilEndOfTurn();
            } else {
                side.echoUntilEndOfTurn();
                time("B writes A's memory, and reads it back", side::writeAndRead);
                side.send(END_OF_TURN);
                connection.awaitDisconnect(TIMEOUT);
            }
        }
    }

    private long exchange(long value) throws IOException, InterruptedException {
        send(value);
        return nextMessage();
    }

    private void echoUntilEndOfTurn() throws IOException, InterruptedException {
        for (long value; (value = nextMessage()) != END_OF_TURN; ) {
            send(value);
        }
    }

    private long writeAndRead(long value) throws IOException, InterruptedException {
        region.putLong(SEND_OFFSET, value);
        perform(Opcode.WRITE, SEND_OFFSET);
        perform(Opcode.READ, RECEIVE_OFFSET);
        return region.getLong(RECEIVE_OFFSET);
    }

    private void send(long value) throws IOException, InterruptedException {
        region.putLong(SEND_OFFSET, value);
        perform(Opcode.SEND, SEND_OFFSET);
    }

    /** One prepared call serves every operation: it is changed in place, and run again. */
    private void perform(Opcode opcode, int offset) throws IOException, InterruptedException {
        post.request(0).opcode(opcode).offset(offset);
        post.execute();
        sent.await(TIMEOUT);
        // The last send may be flushed, if the peer leaves before acknowledging it.
        if (region.getLong(SEND_OFFSET) != END_OF_TURN) {
            sent.completion(0).check();
        }
    }

    private long nextMessage() throws IOException, InterruptedException {
        received.await(TIMEOUT);
        received.completion(0).check();
        receive.execute();
        return region.getLong(RECEIVE_OFFSET);
    }

    private interface Round {
        /** Returns the value as it came back. */
        long run(long value) throws IOException, InterruptedException;
    }

    private static void time(String label, Round round) throws IOException, InterruptedException {
        // A ring of the latest times, which leaves out the JIT compiler's warm-up.
        long[] nanos = new long[100_000];
        long end = System.nanoTime() + TIME_PER_STEP.toNanos();
        int count = 0;
        for (long start; (start = System.nanoTime()) < end; count++) {
            if (round.run(count) != count) {
                throw new IOException(label + ": round " + count + " came back wrong.");
            }
            nanos[count % nanos.length] = System.nanoTime() - start;
        }
        int kept = Math.min(count, nanos.length);
        Arrays.sort(nanos, 0, kept);
        System.out.printf("%-46s %,10d %,7d ns %,7d ns%n", label, count, nanos[kept / 2], nanos[kept * 99 / 100]);
    }
}
