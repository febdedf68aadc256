package io.verbena.internal.wait;

import io.verbena.RdmaException;
import io.verbena.internal.jni.Native;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/** Deadlines, and the loop behind every blocking call. */
public final class Waits {
    /** About 100 years: for ever in practice, and safe to add to {@link System#nanoTime()}. */
    public static final Duration LONGEST = Duration.ofDays(36_500);

    /** Returns null if there is nothing yet. */
    public interface Attempt<T> {
        @Nullable
        T run() throws RdmaException;
    }

    private Waits() {}

    public static long nanos(Duration timeout) {
        return timeout.isNegative() ? 0 : (timeout.compareTo(LONGEST) < 0 ? timeout : LONGEST).toNanos();
    }

    public static long deadline(Duration timeout) {
        return System.nanoTime() + nanos(timeout);
    }

    /** Returns the nanoseconds left, which may be negative. */
    public static long remaining(long deadline) throws InterruptedException {
        if (Thread.interrupted()) {
            throw new InterruptedException("The wait was interrupted.");
        }
        return deadline - System.nanoTime();
    }

    public static String describe(Duration timeout) {
        long millis = nanos(timeout) / 1_000_000;
        return millis >= 1000 && millis % 1000 == 0 ? millis / 1000 + " s" : millis + " ms";
    }

    /** Repeats an attempt whenever a native object may have news. Returns null if the time runs out. */
    public static <T> @Nullable T until(long object, Duration timeout, Attempt<T> attempt)
            throws RdmaException, InterruptedException {
        long deadline = deadline(timeout);
        while (true) {
            long stamp = Native.stamp(object);
            T result = attempt.run();
            long left = result == null ? remaining(deadline) : 0;
            if (left <= 0) {
                return result;
            }
            sleep(object, stamp, left);
        }
    }

    /** Sleeps until the object may have news since {@code stamp}, the thread is interrupted, or the time is up. */
    public static void sleep(long object, long stamp, long nanos) throws RdmaException {
        if (VirtualThreads.isCurrent()) {
            VirtualThreads.park(object, stamp, nanos);
        } else {
            NativeSleeper.sleep(object, stamp, nanos);
        }
    }
}
