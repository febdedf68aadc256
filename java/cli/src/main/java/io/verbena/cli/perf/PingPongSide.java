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
     * Starts {@code count} round trips and records the nanoseconds of each. The clock is read just after each send,
     * while the message is on its way, so that it adds nothing to the time from one send to the next.
     */
    static void lead(PingPongSide exchange, long first, int count, Histogram nanos)
            throws IOException, InterruptedException {
        exchange.send(first);
        long previous = System.nanoTime();
        for (long number = first + 1; number <= first + count; number++) {
            exchange.receive(number - 1);
            exchange.send(number);
            long now = System.nanoTime();
            nanos.recordValue(now - previous);
            previous = now;
        }
        exchange.receive(first + count);
    }

    /** Answers {@link #lead}, which sends one message more than it times. */
    static void follow(PingPongSide exchange, long first, int count) throws IOException, InterruptedException {
        for (long number = first; number <= first + count; number++) {
            exchange.receive(number);
            exchange.send(number);
        }
    }
}
