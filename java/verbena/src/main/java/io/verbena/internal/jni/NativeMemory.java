package io.verbena.internal.jni;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.concurrent.atomic.AtomicInteger;

/** Keeps native memory mapped for as long as this object is reachable, so that a late access is harmless. */
public final class NativeMemory {
    public static final Cleaner CLEANER = Cleaner.create(task -> new Thread(task, "verbena-cleaner"));

    /**
     * A closed region holds a mapping until it is collected, and the heap may be too idle for that to happen before the
     * process runs out of mappings. So this many of them prompt a collection, as the JDK's direct buffers do.
     */
    private static final int MAPPINGS_PER_GC = 4096;

    private static final AtomicInteger AWAITING_GC = new AtomicInteger();

    private final Release release;

    /** Closes both handles once this is unreachable. */
    public NativeMemory(long memory, long call) {
        release = new Release(memory, call);
        CLEANER.register(this, release);
    }

    /** Keeps the memory and its {@code owner} for as long as {@code view} is reachable, too. */
    public void retainFor(Object view, Object owner) {
        CLEANER.register(view, () -> {
            Reference.reachabilityFence(this);
            Reference.reachabilityFence(owner);
        });
    }

    /** Notes that the region is closed, and that its mapping waits only for a garbage collection. */
    public void markAwaitingGc() {
        release.isAwaitingGc = true;
        if (AWAITING_GC.incrementAndGet() % MAPPINGS_PER_GC == 0) {
            System.gc();
        }
    }

    private static final class Release implements Runnable {
        private final long memory;
        private final long call;
        private volatile boolean isAwaitingGc;

        Release(long memory, long call) {
            this.memory = memory;
            this.call = call;
        }

        @Override
        public void run() {
            Native.close(call);
            Native.close(memory);
            if (isAwaitingGc) {
                AWAITING_GC.decrementAndGet();
            }
        }
    }
}
