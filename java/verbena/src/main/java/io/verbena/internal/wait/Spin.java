package io.verbena.internal.wait;

/**
 * Decides how long a wait polls before it sleeps, by whether that has been paying. Threads may share one: a race only
 * changes the length of a spin.
 *
 * <p>A wait keeps its state in a {@code long}, so that it allocates nothing. It starts at {@link #START}, passes
 * through {@link #next} after each poll that finds nothing, and stops at {@link #OVER}.
 */
public final class Spin {
    public static final long START = 0;
    public static final long OVER = -1;

    /** The state counts polls in these bits, since reading the clock costs several. The rest is a deadline. */
    private static final long POLLS = 63;

    /** Long enough for a sleeping peer to wake and answer. */
    private static final long LONGEST_NANOS = 100_000;

    private static final long SHORTEST_NANOS = 100;

    /** After spinning has stopped paying, every so many waits try a full spin again. */
    private static final int WAITS_PER_PROBE = 64;

    private final int forgiven;
    private int failures;

    public Spin() {
        this(0);
    }

    /** For waits that are often nearly as long as a spin: so many failures in a row do not shorten it. */
    public Spin(int forgiven) {
        this.forgiven = forgiven;
    }

    public long next(long state, long mostNanos) {
        return (state & POLLS) < POLLS - 1 ? state + 1 : afterBurst(state & ~POLLS, mostNanos);
    }

    /** As {@link #next}, but with no polls at all once spins have long stopped paying. */
    public long nextOrNone(long state) {
        if (state == START && length() < SHORTEST_NANOS) {
            failed();
            return OVER;
        }
        return next(state, LONGEST_NANOS);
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

    /** Returns how long the next spin may be. */
    public long length() {
        return LONGEST_NANOS >> Math.min(Math.max(failures - forgiven, 0) * 2, Long.SIZE - 1);
    }

    public void failed() {
        failures = (failures + 1) % WAITS_PER_PROBE;
    }

    public void paid() {
        if (failures != 0) {
            failures = 0;
        }
    }
}
