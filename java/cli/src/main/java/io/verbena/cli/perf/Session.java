package io.verbena.cli.perf;

import io.verbena.Connection;
import io.verbena.IdleStrategy;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import org.HdrHistogram.Histogram;

/**
 * One drill at one size, over one connection. The client runs it in batches: it signals a batch's length, the server
 * signals that it is ready, and both run it. A length of 0 ends the session.
 */
public final class Session implements AutoCloseable {
    private static final Duration FOR_EVER = Duration.ofSeconds(Long.MAX_VALUE);

    private final TestParameters plan;
    private final TestConnection link;
    private final PingPongSide exchange;
    private final BandwidthStream flow;

    /** Starts at 1, since memory starts at 0. */
    private long number = 1;

    private Session(Connection connection, TestParameters plan, IdleStrategy idle) throws IOException, InterruptedException {
        this.plan = plan;
        link = new TestConnection(connection, plan, idle);
        link.join();
        exchange = VerbsPingPongs.of(plan.drill().opcode, link);
        flow = new BandwidthStream(link);
    }

    /** Connects a resolved connection as the client. */
    public static Session call(Connection connection, TestParameters plan, IdleStrategy idle)
            throws IOException, InterruptedException {
        return new Session(connection, plan, idle);
    }

    /** Accepts a request as the server. */
    public static Session answer(Connection request, IdleStrategy idle) throws IOException, InterruptedException {
        return new Session(request, TestParameters.read(ByteBuffer.wrap(request.privateData())), idle);
    }

    /** Returns what the session is for. */
    public TestParameters plan() {
        return plan;
    }

    /** Runs a batch as the client, records round trips if the drill has them, and returns the batch's nanoseconds. */
    public long lead(int count, Histogram roundTrips) throws IOException, InterruptedException {
        long first = announce(count);
        long start = System.nanoTime();
        if (plan.drill().isLatency()) {
            PingPongSide.lead(exchange, first, count, roundTrips);
        } else {
            flow.send(first, count);
            if (confirmsWrites()) {
                link.signal(count);
            }
            if (plan.drill() == TestType.SEND_BW || confirmsWrites()) {
                link.awaitSignal(link.patience);
            }
        }
        return System.nanoTime() - start;
    }

    /** Has the server follow a batch that the caller leads through {@link #exchange()}. Returns its first number. */
    public long announce(int count) throws IOException, InterruptedException {
        link.signal(count);
        link.awaitSignal(link.patience);
        link.drainTo(0);
        return takeNumbers(count);
    }

    /** Returns the drill's ping-pong. */
    public PingPongSide exchange() {
        return exchange;
    }

    /** Ends the session as the client. */
    public void finish() throws IOException, InterruptedException {
        link.signal(0);
        link.connection.awaitDisconnect(TestConnection.TIMEOUT);
    }

    /** Runs the next batch as the server. Returns false if the client has finished instead. */
    public boolean follow() throws IOException, InterruptedException {
        int count = link.awaitSignal(FOR_EVER);
        if (count <= 0) {
            return false;
        }
        link.signal(count);
        long first = takeNumbers(count);
        if (plan.drill() == TestType.SEND_BW) {
            flow.receive(first, count);
            link.signal(count);
        } else if (confirmsWrites()) {
            link.signal(link.awaitSignal(TestConnection.TIMEOUT));
        } else if (plan.drill() == TestType.SEND_LAT || plan.drill() == TestType.WRITE_LAT) {
            PingPongSide.follow(exchange, first, count);
        }
        return true;
    }

    /** An unreliable write completes when it leaves, so a signal follows the batch there and back. */
    private boolean confirmsWrites() {
        return plan.drill() == TestType.WRITE_BW && !plan.isReliable();
    }

    private long takeNumbers(int count) {
        long first = number;
        number += count + 1L;
        return first;
    }

    @Override
    public void close() {
        link.close();
    }
}
