package io.verbena.benchmarks.calls;

import io.verbena.BufferPool;
import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.LeasedBuffer;
import io.verbena.MemoryRegion;
import io.verbena.PollCompletions;
import io.verbena.PostSend;
import io.verbena.SendRequest;
import io.verbena.benchmarks.support.LoopbackConnections;
import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.BenchmarkMode;
import org.openjdk.jmh.annotations.Fork;
import org.openjdk.jmh.annotations.Group;
import org.openjdk.jmh.annotations.Measurement;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.annotations.OutputTimeUnit;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.Threads;
import org.openjdk.jmh.annotations.Warmup;
import org.openjdk.jmh.infra.Control;

/** What it costs when two busy threads share a completion queue, or an endpoint group. */
@BenchmarkMode(Mode.AverageTime)
@OutputTimeUnit(TimeUnit.NANOSECONDS)
@Warmup(iterations = 3, time = 400, timeUnit = TimeUnit.MILLISECONDS)
@Measurement(iterations = 5, time = 200, timeUnit = TimeUnit.MILLISECONDS)
@Fork(1)
public class TwoThreadsBenchmark {
    private static final int SIZE = 64;
    private static final int DEPTH = 256;
    private static final int WRITES_PER_SIGNAL = 16;

    /** A stream of writes. */
    @State(Scope.Group)
    public static class Writes {
        private LoopbackConnections connections;
        private PostSend write;
        private PollCompletions poll;
        private long count;

        @Setup
        public void connect() throws IOException, InterruptedException {
            connections = new LoopbackConnections();
            MemoryRegion region = connections.region;
            write = connections
                    .connect(DEPTH)
                    .client()
                    .prepareSend(SendRequest.write(region, 0, Long.BYTES, region.address() + SIZE, region.remoteKey()));
            poll = connections.clientQueue.preparePoll(DEPTH);
        }

        private boolean signalNext() {
            boolean isSignaled = ++count % WRITES_PER_SIGNAL == 0;
            write.request(0).signaled(isSignaled);
            return isSignaled;
        }
    }

    @Benchmark
    @Group("senderAlone")
    public int sendAndPoll(Writes writes) {
        return writes.signalNext() ? writes.write.executeAndPoll(writes.poll) : writes.write.execute();
    }

    @Benchmark
    @Group("besidePoller")
    public void send(Writes writes, Control control) {
        writes.signalNext();
        while (writes.write.execute() == 0 && !control.stopMeasurement) {
            Thread.onSpinWait();
        }
    }

    /** A thread's own reference to the poll, since the sender keeps writing to the cache line of {@link Writes}. */
    @State(Scope.Thread)
    public static class Poller {
        private PollCompletions poll;

        @Setup
        public void take(Writes writes) {
            poll = writes.poll;
        }
    }

    @Benchmark
    @Group("besidePoller")
    public int poll(Poller poller) {
        return poller.poll.execute();
    }

    /** The group that both threads connect from. */
    @State(Scope.Benchmark)
    public static class SharedGroup {
        private EndpointGroup group;

        @Setup
        public void open() throws IOException {
            group = EndpointGroup.open();
        }
    }

    /** A thread's connection from a group of its own. */
    @State(Scope.Thread)
    public static class OwnConnection {
        private Echo echo;

        @Setup
        public void connect() throws IOException, InterruptedException {
            echo = new Echo(EndpointGroup.open());
        }
    }

    /** A thread's connection from the shared group. */
    @State(Scope.Thread)
    public static class SharedConnection {
        private Echo echo;

        @Setup
        public void connect(SharedGroup shared) throws IOException, InterruptedException {
            echo = new Echo(shared.group);
        }
    }

    /** With two cores there is none for a peer, so the thread answers itself, from a group that nobody shares. */
    private static final class Echo {
        private final LeasedBuffer message = LeasedBuffer.holder();
        private final LeasedBuffer echoed = LeasedBuffer.holder();
        private final BufferPool pool;
        private final Endpoint client;
        private final Endpoint server;

        Echo(EndpointGroup group) throws IOException, InterruptedException {
            pool = group.pool();
            try (EndpointListener listener = EndpointGroup.open().listen(0)) {
                client = group.connect("localhost", listener.port());
                server = listener.accept(Duration.ofSeconds(30));
            }
        }

        long roundTrip() throws IOException {
            while (!pool.tryAcquire(SIZE, message)) {
                Thread.onSpinWait();
            }
            pass(client, message, server, echoed);
            pass(server, echoed, client, message);
            return message.length();
        }

        private static void pass(Endpoint from, LeasedBuffer sent, Endpoint to, LeasedBuffer received)
                throws IOException {
            while (!from.trySend(sent)) {
                Thread.onSpinWait();
            }
            while (!to.tryReceive(received)) {
                Thread.onSpinWait();
            }
        }
    }

    @Benchmark
    @Threads(2)
    public long ownGroups(OwnConnection connection) throws IOException {
        return connection.echo.roundTrip();
    }

    @Benchmark
    @Threads(2)
    public long sharedGroup(SharedConnection connection) throws IOException {
        return connection.echo.roundTrip();
    }
}
