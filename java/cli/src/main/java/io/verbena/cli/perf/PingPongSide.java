package io.verbena.cli.perf;

import java.io.IOException;
import org.HdrHistogram.Histogram;

/** One side of a ping-pong over any transport. Each message carries its number, which the other side checks. */
public interface PingPongSide {
    /** Sends message {@code number}. */
    void send(long number) throws IOException, InterruptedException;

    /** Waits for message {@code number}. */
    void receive(long number) throws IOException, InterruptedException;

    /**
     * Runs {@code count} round trips as the client, and records the nanoseconds of each. The clock is read just after
     * each send, while the message is on its way, so that it adds nothing to the time from one send to the next.
     */
    static void runClient(PingPongSide side, long first, int count, Histogram nanos)
            throws IOException, InterruptedException {
        side.send(first);
        long previous = System.nanoTime();
        for (long number = first + 1; number <= first + count; number++) {
            side.receive(number - 1);
            side.send(number);
            long now = System.nanoTime();
            nanos.recordValue(now - previous);
            previous = now;
        }
        side.receive(first + count);
    }

    /** Echoes the messages of {@link #runClient}, which sends one more than it times. */
    static void runServer(PingPongSide side, long first, int count) throws IOException, InterruptedException {
        for (long number = first; number <= first + count; number++) {
            side.receive(number);
            side.send(number);
        }
    }
}
