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
    private static final int LINGERING_PER_COLLECTION = 4096;

    private static final AtomicInteger LINGERING = new AtomicInteger();

    private final Release release;

    /** Closes both handles once this is unreachable. */
    public NativeMemory(long memory, long user) {
        release = new Release(memory, user);
        CLEANER.register(this, release);
    }

    /** Keeps the memory and its {@code owner} for as long as {@code view} is reachable, too. */
    public void keepFor(Object view, Object owner) {
        CLEANER.register(view, () -> {
            Reference.reachabilityFence(this);
            Reference.reachabilityFence(owner);
        });
    }

    /** Notes that only a collection stands between the mapping and its release. */
    public void linger() {
        release.lingering = true;
        if (LINGERING.incrementAndGet() % LINGERING_PER_COLLECTION == 0) {
            System.gc();
        }
    }

    private static final class Release implements Runnable {
        private final long memory;
        private final long user;
        private volatile boolean lingering;

        Release(long memory, long user) {
            this.memory = memory;
            this.user = user;
        }

        @Override
        public void run() {
            Native.close(user);
            Native.close(memory);
            if (lingering) {
                LINGERING.decrementAndGet();
            }
        }
    }
}
