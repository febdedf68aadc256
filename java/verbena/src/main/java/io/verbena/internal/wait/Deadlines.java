package io.verbena.internal.wait;

import java.time.Duration;
import java.util.concurrent.TimeUnit;

/** Timeouts and deadlines. A deadline is a value of {@link System#nanoTime()} in a {@code long}, or {@link #NONE}. */
public final class Deadlines {
    /** Stands for no deadline, and for one that is not set yet. Every real deadline is odd, so none equals it. */
    public static final long NONE = 0;

    /** About 100 years: for ever in practice, and safe to add to {@link System#nanoTime()}. */
    public static final Duration LONGEST = Duration.ofDays(36_500);

    private static final long LONGEST_NANOS = LONGEST.toNanos();

    private Deadlines() {}

    /** Returns a timeout in nanoseconds, from 0 to {@link #LONGEST}. */
    public static long nanos(Duration timeout) {
        return timeout.isNegative() ? 0 : (timeout.compareTo(LONGEST) < 0 ? timeout : LONGEST).toNanos();
    }

    /** As {@link #nanos}, for a socket's or a selector's timeout, where 0 means for ever. */
    public static long socketNanos(long timeoutMillis) {
        return timeoutMillis == 0
                ? LONGEST_NANOS
                : Math.min(LONGEST_NANOS, TimeUnit.MILLISECONDS.toNanos(timeoutMillis));
    }

    public static long after(Duration timeout) {
        return afterNanos(nanos(timeout));
    }

    public static long afterNanos(long nanos) {
        return (System.nanoTime() + nanos) | 1;
    }

    /** A socket's timeout of 0 gives {@link #NONE}, without reading the clock. */
    public static long afterSocketTimeout(int timeoutMillis) {
        return timeoutMillis == 0 ? NONE : afterNanos(socketNanos(timeoutMillis));
    }

    /** Returns the time to a deadline, which is 0 or less once it has passed. */
    public static long nanosLeft(long deadline) {
        return deadline == NONE ? LONGEST_NANOS : deadline - System.nanoTime();
    }

    /** Returns a timeout as an error message gives it. */
    public static String describe(Duration timeout) {
        long millis = nanos(timeout) / 1_000_000;
        return millis >= 1000 && millis % 1000 == 0 ? millis / 1000 + " s" : millis + " ms";
    }
}
