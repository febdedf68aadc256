package io.verbena.benchmarks.calls;

import io.verbena.Access;
import io.verbena.CompletionQueue;
import io.verbena.Device;
import io.verbena.MemoryRegion;
import io.verbena.MemoryWindow;
import io.verbena.PollCompletions;
import io.verbena.PostReceive;
import io.verbena.PostSend;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.QueuePairOptions;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import io.verbena.SharedReceiveQueue;
import io.verbena.Transport;
import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.BenchmarkMode;
import org.openjdk.jmh.annotations.Fork;
import org.openjdk.jmh.annotations.Measurement;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.annotations.OutputTimeUnit;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.Warmup;

/** Each kind of work between two queue pairs of one thread, through stateful calls on the embedded device. */
@State(Scope.Thread)
@BenchmarkMode(Mode.AverageTime)
@OutputTimeUnit(TimeUnit.NANOSECONDS)
@Warmup(iterations = 3, time = 300, timeUnit = TimeUnit.MILLISECONDS)
@Measurement(iterations = 5, time = 200, timeUnit = TimeUnit.MILLISECONDS)
@Fork(1)
public class TransportBenchmark {
    private static final int SIZE = 64;
    private static final Duration TIMEOUT = Duration.ofSeconds(30);

    /** What is timed. */
    public enum Work {
        RELIABLE("a 64 B message, reliable connected, with `await`", Transport.RELIABLE_CONNECTED),
        UNRELIABLE("the same, unreliable connected", Transport.UNRELIABLE_CONNECTED),
        SHARED("the same, into a shared receive queue", Transport.RELIABLE_CONNECTED),
        DATAGRAM("the same, as a datagram", Transport.UNRELIABLE_DATAGRAM),
        ATOMIC("a fetch-and-add", Transport.RELIABLE_CONNECTED),
        WINDOW("binding a memory window and invalidating it", Transport.RELIABLE_CONNECTED);

        final String label;
        final Transport transport;

        Work(String label, Transport transport) {
            this.label = label;
            this.transport = transport;
        }
    }

    @Param
    public Work work;

    private PostSend send;
    private @Nullable PostReceive receive;
    private PollCompletions sent;
    private PollCompletions received;

    @Setup
    public void connect() throws IOException {
        Device device = Device.open(Device.EMBEDDED);
        ProtectionDomain domain = device.createProtectionDomain();
        MemoryRegion region = domain.allocate(4096, Access.LOCAL_WRITE, Access.REMOTE_ATOMIC, Access.BIND_WINDOWS);
        CompletionQueue clientQueue = device.createCompletionQueue(256);
        CompletionQueue serverQueue = device.createCompletionQueue(256);
        var options = QueuePairOptions.defaults().transport(work.transport);
        SharedReceiveQueue shared = domain.createSharedReceiveQueue(128);
        QueuePair client = domain.createQueuePair(clientQueue, options);
        QueuePair server =
                domain.createQueuePair(serverQueue, work == Work.SHARED ? options.sharedReceiveQueue(shared) : options);
        if (work != Work.DATAGRAM) {
            client.connect(server.address());
            server.connect(client.address());
        }

        SendRequest message = SendRequest.send(region, 0, SIZE).signaled();
        MemoryWindow window = domain.createMemoryWindow(MemoryWindow.Type.TYPE_2);
        int key = window.nextKey();
        send = switch (work) {
            case DATAGRAM -> client.prepareSend(message.to(client.createAddressHandle(server.address())));
            case ATOMIC ->
                client.prepareSend(SendRequest.fetchAndAdd(region, 0, region.address() + SIZE, region.remoteKey(), 1)
                        .signaled());
            case WINDOW ->
                client.prepareSend(
                        SendRequest.bind(window, key, region, 0, SIZE, Access.REMOTE_READ),
                        SendRequest.invalidate(key).signaled());
            default -> client.prepareSend(message);
        };
        ReceiveRequest into = ReceiveRequest.into(region, SIZE, SIZE);
        receive = switch (work) {
            case ATOMIC, WINDOW -> null;
            case SHARED -> shared.prepareReceive(into);
            default -> server.prepareReceive(into);
        };
        sent = clientQueue.preparePoll(1);
        received = serverQueue.preparePoll(1);
    }

    @Benchmark
    public long once() throws IOException, InterruptedException {
        if (receive != null) {
            receive.execute();
        }
        send.execute();
        sent.await(TIMEOUT);
        long id = sent.completion(0).check().id();
        if (receive != null) {
            received.await(TIMEOUT);
            id += received.completion(0).check().length();
        }
        return id;
    }
}
