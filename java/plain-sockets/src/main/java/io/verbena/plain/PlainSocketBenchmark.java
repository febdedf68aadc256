package io.verbena.plain;

import java.io.DataInputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.concurrent.TimeUnit;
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

/**
 * Uses only a blocking {@code Socket}, so that the same code runs on TCP, rsockets, JSOR and Verbena's agent.
 */
@State(Scope.Thread)
@BenchmarkMode(Mode.AverageTime)
@OutputTimeUnit(TimeUnit.NANOSECONDS)
@Warmup(iterations = 3, time = 500, timeUnit = TimeUnit.MILLISECONDS)
@Measurement(iterations = 3, time = 500, timeUnit = TimeUnit.MILLISECONDS)
@Fork(1)
public class PlainSocketBenchmark {
    /** How many messages a stream sends before it waits for a reply. */
    public static final int BURST = 64;

    @Param("localhost")
    public String host;

    @Param(PlainPeer.PORT)
    public int port;

    @Param({"8", "64", "4096", "65536", "1048576"})
    public int size;

    private Socket socket;
    private DataInputStream in;
    private OutputStream out;
    private byte[] message;

    @Setup
    public void connect() throws IOException {
        socket = new Socket(host, port);
        socket.setTcpNoDelay(true);
        in = new DataInputStream(socket.getInputStream());
        out = socket.getOutputStream();
        out.write(ByteBuffer.allocate(Integer.BYTES).putInt(size).array());
        message = new byte[size];
    }

    @TearDown
    public void close() throws IOException {
        socket.close();
    }

    @Benchmark
    public void roundTrip() throws IOException {
        message[0] = 1;
        out.write(message);
        in.readFully(message);
    }

    @Benchmark
    @OperationsPerInvocation(BURST)
    public void stream() throws IOException {
        message[0] = 0;
        for (int i = 1; i < BURST; i++) {
            out.write(message);
        }
        roundTrip();
    }
}
