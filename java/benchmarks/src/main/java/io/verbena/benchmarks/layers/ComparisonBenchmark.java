package io.verbena.benchmarks.layers;

import io.verbena.Device;
import io.verbena.cli.support.PeerJvm;
import io.verbena.plain.PlainSocketBenchmark;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.net.Socket;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.BenchmarkMode;
import org.openjdk.jmh.annotations.Fork;
import org.openjdk.jmh.annotations.Measurement;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.annotations.OperationsPerInvocation;
import org.openjdk.jmh.annotations.OutputTimeUnit;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;
import org.openjdk.jmh.annotations.Warmup;
import org.openjdk.jmh.infra.BenchmarkParams;

/** Round trips and streams to a second JVM, through each of Verbena's layers and through the JDK's sockets. */
@State(Scope.Thread)
@BenchmarkMode(Mode.AverageTime)
@OutputTimeUnit(TimeUnit.NANOSECONDS)
@Warmup(iterations = 4, time = 500, timeUnit = TimeUnit.MILLISECONDS)
@Measurement(iterations = 2, time = 500, timeUnit = TimeUnit.MILLISECONDS)
@Fork(1)
public class ComparisonBenchmark {
    private static final int BURST = PlainSocketBenchmark.BURST;

    /** The layer to measure, as the name of a {@link MessageChannel.Kind}. */
    @Param({"STATEFUL", "ONE_SHOT", "ENDPOINTS", "RDMA_SOCKET", "TCP_SOCKET"})
    public String carrier;

    /** A device's name, or "any" to let the host's address decide. */
    @Param("any")
    public String device;

    @Param("127.0.0.1")
    public String host;

    /** Where a {@link ComparisonPeer} listens, or 0 to start one on this host. */
    @Param("0")
    public int port;

    @Param({"8", "64", "4096", "65536", "1048576"})
    public int size;

    private @Nullable PeerJvm peer;
    private MessageChannel channel;
    private long number;

    @Setup
    public void connect(BenchmarkParams benchmark) throws IOException, InterruptedException {
        peer = port == 0 ? new PeerJvm(ComparisonPeer.class.getName(), List.of("0")) : null;
        try (var control = new Socket(host, peer == null ? port : peer.port())) {
            var request = new DataOutputStream(control.getOutputStream());
            request.writeUTF(carrier);
            request.writeInt(size);
            request.writeInt(benchmark.getOpsPerInvocation());
            String location = new DataInputStream(control.getInputStream()).readUTF();
            channel = MessageChannel.connect(
                    MessageChannel.Kind.valueOf(carrier),
                    size,
                    host,
                    location,
                    device.equals("any") ? null : Device.open(device));
        }
    }

    @TearDown
    public void stop() throws IOException {
        channel.close();
        if (peer != null) {
            peer.close();
        }
    }

    @Benchmark
    public void roundTrip() throws IOException, InterruptedException {
        channel.send(++number);
        if (channel.receive() != number) {
            throw new IOException("Message " + number + " came back wrong.");
        }
    }

    /** Sends a burst of messages and waits for one reply, which is not counted as an operation. */
    @Benchmark
    @OperationsPerInvocation(BURST)
    public void stream() throws IOException, InterruptedException {
        for (int i = 1; i < BURST; i++) {
            channel.send(number + 1);
        }
        roundTrip();
    }
}
