package io.verbena;

import io.verbena.internal.jni.Native;
import io.verbena.internal.wait.Spin;
import io.verbena.internal.wait.Waits;
import java.time.Duration;
import java.util.concurrent.locks.LockSupport;

/** Repeats a poll under an {@link IdleStrategy}. It belongs to one thread at a time. */
final class CompletionWait {
    /** Reading the clock costs several polls, so a spin does it only this often. */
    private static final int POLLS_PER_CLOCK = 64;

    private static final int YIELDS_BEFORE_NAPS = 8;
    private static final long SHORTEST_NAP_NANOS = 1_000;
    private static final long LONGEST_NAP_NANOS = 1_000_000;

    /** Returns how many completions it took. */
    interface Poll {
        int run() throws RdmaException;
    }

    IdleStrategy strategy = IdleStrategy.SPIN_THEN_BLOCK;

    private final CompletionQueue queue;
    private final Poll poll;
    private final Spin spin = new Spin();

    CompletionWait(CompletionQueue queue, Poll poll) {
        this.queue = queue;
        this.poll = poll;
    }

    static RdmaTimeoutException timedOut(Duration timeout) {
        return new RdmaTimeoutException(
                "No completion came in " + Waits.describe(timeout) + ". Check that the send is signaled, that the peer"
                        + " has posted a receive or sent its message, and"
                        + " that this is the right queue.");
    }

    /** Returns 0 if the time runs out. */
    int await(Duration timeout) throws RdmaException, InterruptedException {
        int found = strategy == IdleStrategy.BLOCK || strategy == IdleStrategy.YIELD ? 0 : burst();
        if (found > 0) {
            spin.paid();
            return found;
        }
        long deadline = Waits.deadline(timeout);
        return switch (strategy) {
            case SPIN -> spinUntil(deadline);
            case YIELD -> backOff(deadline, Long.MAX_VALUE);
            case BACK_OFF -> backOff(deadline, YIELDS_BEFORE_NAPS);
            case BLOCK -> block(deadline);
            case SPIN_THEN_BLOCK -> spinThenBlock(deadline);
        };
    }

    private int burst() throws RdmaException {
        for (int i = 0; i < POLLS_PER_CLOCK; i++) {
            int found = poll.run();
            if (found > 0) {
                return found;
            }
        }
        return 0;
    }

    private int spinUntil(long deadline) throws RdmaException, InterruptedException {
        int found = 0;
        while (found == 0 && Waits.remaining(deadline) > 0) {
            Thread.onSpinWait();
            found = burst();
        }
        return found;
    }

    private int spinThenBlock(long deadline) throws RdmaException, InterruptedException {
        long now = System.nanoTime();
        int found = spinUntil(now + Math.min(deadline - now, spin.length()));
        if (found > 0) {
            spin.paid();
            return found;
        }
        spin.failed();
        return block(deadline);
    }

    @SuppressWarnings("ThreadPriorityCheck") // Yielding is what the caller chose.
    private int backOff(long deadline, long yields) throws RdmaException, InterruptedException {
        long nap = SHORTEST_NAP_NANOS;
        int found = 0;
        for (long round = 0, left; found == 0 && (left = Waits.remaining(deadline)) > 0; round++) {
            if (round < yields) {
                Thread.yield();
            } else {
                LockSupport.parkNanos(Math.min(nap, left));
                nap = Math.min(2 * nap, LONGEST_NAP_NANOS);
            }
            found = poll.run();
        }
        return found;
    }

    private int block(long deadline) throws RdmaException, InterruptedException {
        if (queue.hasSharedChannel()) {
            return backOff(deadline, 0);
        }
        int found = 0;
        for (long left; found == 0 && (left = Waits.remaining(deadline)) > 0; ) {
            long stamp = Native.prepareToSleep(queue.handle);
            // Arming covers only later completions.
            found = poll.run();
            if (found == 0) {
                Waits.sleep(queue.handle, stamp, left);
                found = poll.run();
            }
        }
        return found;
    }
}
