package io.verbena;

import io.verbena.internal.jni.Native;
import io.verbena.internal.jni.NativeMemory;
import java.util.concurrent.atomic.AtomicReferenceArray;
import org.jspecify.annotations.Nullable;

/**
 * Reports a lease whose buffer is collected while it is open. Registering with the cleaner costs more than a message
 * does, so a buffer that is closed passes its guard on to another.
 */
final class LeakGuard {
    private static final int STRIPES = 64;
    /** A cache line for each stripe, which threads pick by their hash. */
    private static final int SPARES_EACH = 16;

    private static final AtomicReferenceArray<@Nullable LeakGuard> SPARES =
            new AtomicReferenceArray<>(STRIPES * SPARES_EACH);

    private final Claim claim = new Claim();

    /** What must be given back, kept apart so that it outlives the guard. */
    private static final class Claim implements Runnable {
        @Nullable
        BufferPool pool;

        @Nullable
        Throwable origin;

        long lease;

        @Override
        public void run() {
            if (lease != Native.NONE && pool != null) {
                pool.reportLeak(lease, origin);
            }
        }
    }

    private LeakGuard() {
        NativeMemory.CLEANER.register(this, claim);
    }

    private static int stripe() {
        return System.identityHashCode(Thread.currentThread()) % STRIPES * SPARES_EACH;
    }

    static LeakGuard take() {
        for (int first = stripe(), at = first; at < first + SPARES_EACH; at++) {
            LeakGuard spare = SPARES.getPlain(at) == null ? null : SPARES.getAndSet(at, null);
            if (spare != null) {
                return spare;
            }
        }
        return new LeakGuard();
    }

    /** The caller must hold it no longer. A race can drop a spare, which is harmless. */
    void passOn() {
        claim.pool = null;
        claim.origin = null;
        for (int first = stripe(), at = first; at < first + SPARES_EACH; at++) {
            if (SPARES.getPlain(at) == null) {
                SPARES.setRelease(at, this);
                return;
            }
        }
    }

    void watch(BufferPool pool, long lease) {
        // Storing a reference costs a barrier.
        if (!pool.equals(claim.pool)) {
            claim.pool = pool;
        }
        if (pool.tracesLeaks) {
            claim.origin = new Throwable("The buffer was leased here.");
        }
        claim.lease = lease;
    }

    void standDown() {
        claim.lease = Native.NONE;
    }
}
