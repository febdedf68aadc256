package io.verbena.benchmarks;

import io.verbena.Connection;
import io.verbena.IdleStrategy;
import io.verbena.Listener;
import io.verbena.cli.perf.Drill;
import io.verbena.cli.perf.Exchange;
import io.verbena.cli.perf.Plan;
import io.verbena.cli.perf.Session;
import io.verbena.cli.support.PeerJvm;
import java.io.DataInputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.TimeUnit;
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
import org.openjdk.jmh.annotations.TearDown;
import org.openjdk.jmh.annotations.Warmup;

/**
 * A 64-byte round trip to a second JVM, through stateful calls or a plain blocking {@link Socket}.
 *
 * <p>{@code rsockets} is that same socket code, for a JVM under the rsockets preload library.
 */
@State(Scope.Thread)
@BenchmarkMode(Mode.AverageTime)
@OutputTimeUnit(TimeUnit.NANOSECONDS)
@Warmup(iterations = 3, time = 1)
@Measurement(iterations = 5, time = 1)
@Fork(1)
public class RoundTripBenchmark {
    private static final int SIZE = 64;

    @Param({"verbena", "tcp"})
    public String transport;

    /** An address of this host, which decides the device. */
    @Param("127.0.0.1")
    public String host;

    private PeerJvm peer;
    private Exchange exchange;
    private long number;
    private long packetsBefore;

    /** The peer. */
    public static void main(String[] args) throws IOException, InterruptedException {
        var address = new InetSocketAddress(args[1], 0);
        if (args[0].equals("verbena")) {
            Listener listener = Listener.bind(address);
            PeerJvm.announce(listener.port());
            Session.answer(listener.awaitRequest(Duration.ofMinutes(2)), IdleStrategy.SPIN_THEN_BLOCK)
                    .follow();
        } else {
            var server = new ServerSocket(Commands.freePort(), 1, address.getAddress());
            PeerJvm.announce(server.getLocalPort());
            Exchange.follow(new StreamExchange(server.accept()), 0, Integer.MAX_VALUE);
        }
    }

    @Setup
    public void connect() throws IOException, InterruptedException {
        packetsBefore = rdmaPackets();
        peer = new PeerJvm(RoundTripBenchmark.class.getName(), List.of(transport, host));
        if (transport.equals("verbena")) {
            var plan = new Plan(Drill.SEND_LAT, SIZE);
            Session session = Session.call(Connection.resolve(host, peer.port()), plan, IdleStrategy.SPIN_THEN_BLOCK);
            number = session.announce(Integer.MAX_VALUE);
            exchange = session.exchange();
        } else {
            exchange = new StreamExchange(new Socket(host, peer.port()));
        }
    }

    @TearDown
    public void stop() throws IOException {
        peer.close();
        // The preload library falls back to TCP without a word.
        if (transport.equals("rsockets") && rdmaPackets() - packetsBefore < number) {
            throw new IOException("The sockets did not run over Soft-RoCE. Is LD_PRELOAD set?");
        }
    }

    @Benchmark
    public void roundTrip() throws IOException, InterruptedException {
        exchange.send(number);
        exchange.receive(number++);
    }

    private static long rdmaPackets() throws IOException {
        Path counter = Path.of("/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts");
        return Files.exists(counter) ? Long.parseLong(Files.readString(counter).strip()) : 0;
    }

    private static final class StreamExchange implements Exchange {
        private final ByteBuffer message = ByteBuffer.allocate(SIZE);
        private final byte[] bytes = message.array();
        private final DataInputStream in;
        private final OutputStream out;

        StreamExchange(Socket socket) throws IOException {
            socket.setTcpNoDelay(true);
            in = new DataInputStream(socket.getInputStream());
            out = socket.getOutputStream();
        }

        @Override
        public void send(long number) throws IOException {
            Stamps.put(message, number);
            out.write(bytes);
        }

        @Override
        public void receive(long number) throws IOException {
            in.readFully(bytes);
            Stamps.check(message, number);
        }
    }
}
