package io.verbena.internal.wait;

import java.util.concurrent.locks.LockSupport;

/**
 * Decides how long a wait polls before it sleeps. Each spin that finds nothing shortens the next, and one that finds
 * something restores the full length. Threads may share one: a race only changes the length of a spin.
 *
 * <p>A wait keeps its state in a {@code long}, so that it allocates nothing. It starts at {@link #START}, passes
 * through {@link #next} after each poll that finds nothing, and stops at {@link #OVER}. Reading the clock costs several
 * polls, so it is read only after each <i>burst</i> of 63. A virtual thread's spin ends after one burst, which frees
 * its carrier.
 */
public final class Spin {
    public static final long START = 0;
    public static final long OVER = -1;

    /** These bits of the state count the polls of a burst. The others hold the time at which the spin ends. */
    private static final long POLLS = 63;

    /** Long enough for a sleeping peer to wake and answer. */
    private static final long LONGEST_NANOS = 100_000;

    private static final long SHORTEST_NANOS = 100;
    private static final long VIRTUAL_PAUSE_NANOS = 1_000;

    /** After this many failures in a row, a wait tries a full spin again. */
    private static final int WAITS_PER_PROBE = 64;

    private final int toleratedFailures;
    private int failures;

    public Spin() {
        this(0);
    }

    /** For waits that are often nearly as long as a spin: this many failures in a row do not shorten it. */
    public Spin(int toleratedFailures) {
        this.toleratedFailures = toleratedFailures;
    }

    /** Returns whether the poll that was made in this state was the last of its burst. */
    public static boolean endsBurst(long state) {
        return (state & POLLS) >= POLLS - 1;
    }

    /** Returns the state after a poll that found nothing. The spin lasts no longer than {@code mostNanos}. */
    public long next(long state, long mostNanos) {
        return endsBurst(state) ? afterBurst(state & ~POLLS, mostNanos) : state + 1;
    }

    /** As {@link #next}, but skips even the first burst once many spins in a row have failed. */
    public long nextOrNone(long state) {
        if (state == START && length() < SHORTEST_NANOS) {
            failed();
            return OVER;
        }
        return next(state, LONGEST_NANOS);
    }

    /** As {@link #next}, for a spin with no end. A virtual thread parks for a moment after each burst. */
    public static long nextEndless(long state) {
        if (!endsBurst(state)) {
            return state + 1;
        }
        if (VirtualThreads.isCurrent()) {
            // Thread.yield is not enough: the scheduler may keep picking this thread over ones that are waiting.
            LockSupport.parkNanos(VIRTUAL_PAUSE_NANOS);
        } else {
            Thread.onSpinWait();
        }
        return START;
    }

    /** Call it when a poll finds something. */
    public void succeeded() {
        if (failures != 0) {
            failures = 0;
        }
    }

    private long afterBurst(long deadline, long mostNanos) {
        long now = System.nanoTime();
        long end = deadline != START ? deadline : (now + Math.min(mostNanos, length())) & ~POLLS;
        if (end - now > 0 && !VirtualThreads.isCurrent()) {
            Thread.onSpinWait();
            return end;
        }
        failed();
        return OVER;
    }

    /** Returns how long the next spin may be. Each failure divides that by four. */
    private long length() {
        return LONGEST_NANOS >> Math.min(Math.max(failures - toleratedFailures, 0) * 2, Long.SIZE - 1);
    }

    private void failed() {
        failures = (failures + 1) % WAITS_PER_PROBE;
    }
}
