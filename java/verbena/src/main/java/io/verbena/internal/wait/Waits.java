package io.verbena.internal.wait;

import io.verbena.RdmaException;
import io.verbena.internal.jni.Native;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/** The loop behind every blocking call, and its sleep. */
public final class Waits {
    /** Returns null if there is nothing yet. */
    public interface Attempt<T> {
        @Nullable
        T run() throws RdmaException;
    }

    private Waits() {}

    /** As {@link Deadlines#nanosLeft}, for a wait that an interrupt ends. */
    public static long remaining(long deadline) throws InterruptedException {
        if (Thread.interrupted()) {
            throw new InterruptedException("The wait was interrupted.");
        }
        return Deadlines.nanosLeft(deadline);
    }

    /** Repeats an attempt whenever a native object's stamp changes. Returns null if the time runs out. */
    public static <T> @Nullable T until(long object, Duration timeout, Attempt<T> attempt)
            throws RdmaException, InterruptedException {
        long deadline = Deadlines.after(timeout);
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

    /**
     * Sleeps until the object's stamp differs from {@code stamp}, the thread is interrupted, or the time is up. Read
     * the stamp before the attempt that failed, so that no event is missed between the two.
     */
    public static void sleep(long object, long stamp, long nanos) throws RdmaException {
        if (VirtualThreads.isCurrent()) {
            VirtualThreads.park(object, stamp, nanos);
        } else {
            NativeSleeper.sleep(object, stamp, nanos);
        }
    }
}
