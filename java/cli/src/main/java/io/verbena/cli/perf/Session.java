package io.verbena.cli.perf;

import io.verbena.Connection;
import io.verbena.IdleStrategy;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import org.HdrHistogram.Histogram;

/**
 * One test at one message size, over one connection. The client runs it in batches: it sends a batch's length in a
 * control message, the server replies that it is ready, and both run the batch. A length of 0 ends the session.
 */
public final class Session implements AutoCloseable {
    private static final Duration FOREVER = Duration.ofSeconds(Long.MAX_VALUE);

    private final TestParameters parameters;
    private final TestConnection link;
    private final PingPongSide pingPong;
    private final BandwidthStream stream;

    /** The next sequence number. It starts at 1, since a 0 would match zeroed memory. */
    private long number = 1;

    private Session(Connection connection, TestParameters parameters, IdleStrategy idle)
            throws IOException, InterruptedException {
        this.parameters = parameters;
        link = new TestConnection(connection, parameters, idle);
        link.establish();
        pingPong = VerbsPingPongs.of(parameters.type().opcode, link);
        stream = new BandwidthStream(link);
    }

    /** Connects a resolved connection as the client. */
    public static Session connect(Connection connection, TestParameters parameters, IdleStrategy idle)
            throws IOException, InterruptedException {
        return new Session(connection, parameters, idle);
    }

    /** Accepts a request as the server. */
    public static Session accept(Connection request, IdleStrategy idle) throws IOException, InterruptedException {
        return new Session(request, TestParameters.read(ByteBuffer.wrap(request.privateData())), idle);
    }

    /** Returns the test's parameters. */
    public TestParameters parameters() {
        return parameters;
    }

    /** Runs a batch as the client, records round trips in a latency test, and returns the batch's nanoseconds. */
    public long runClientBatch(int count, Histogram roundTrips) throws IOException, InterruptedException {
        long first = startBatch(count);
        long start = System.nanoTime();
        if (parameters.type().isLatency()) {
            PingPongSide.runClient(pingPong, first, count, roundTrips);
        } else {
            stream.send(first, count);
            if (confirmsWrites()) {
                link.sendControl(count);
            }
            if (parameters.type() == TestType.SEND_BW || confirmsWrites()) {
                link.awaitControl(link.messageTimeout);
            }
        }
        return System.nanoTime() - start;
    }

    /** Tells the server a batch's length, and waits until it is ready. Returns the batch's first sequence number. */
    private long startBatch(int count) throws IOException, InterruptedException {
        link.sendControl(count);
        link.awaitControl(link.messageTimeout);
        link.drainTo(0);
        return reserveNumbers(count);
    }

    /** Ends the session as the client. */
    public void finish() throws IOException, InterruptedException {
        link.sendControl(0);
        link.connection.awaitDisconnect(TestConnection.TIMEOUT);
    }

    /** Runs the next batch as the server. Returns false if the client has finished instead. */
    public boolean runServerBatch() throws IOException, InterruptedException {
        int count = link.awaitControl(FOREVER);
        if (count <= 0) {
            return false;
        }
        link.sendControl(count);
        long first = reserveNumbers(count);
        if (parameters.type() == TestType.SEND_BW) {
            stream.receive(first, count);
            link.sendControl(count);
        } else if (confirmsWrites()) {
            link.sendControl(link.awaitControl(TestConnection.TIMEOUT));
        } else if (parameters.type() == TestType.SEND_LAT || parameters.type() == TestType.WRITE_LAT) {
            PingPongSide.runServer(pingPong, first, count);
        }
        return true;
    }

    /**
     * An unreliable write completes as soon as it is sent, so the batch ends with a control message that the server
     * echoes.
     */
    private boolean confirmsWrites() {
        return parameters.type() == TestType.WRITE_BW && !parameters.isReliable();
    }

    private long reserveNumbers(int count) {
        long first = number;
        number += count + 1L;
        return first;
    }

    @Override
    public void close() {
        link.close();
    }
}
