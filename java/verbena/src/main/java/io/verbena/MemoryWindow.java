package io.verbena;

import io.verbena.internal.jni.Abi;
import io.verbena.internal.util.DomainLifetime;
import io.verbena.internal.util.Reclaimer;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * A remote key for part of a region, which can be granted and revoked at the speed of a request ({@code ibv_mw}). Made
 * by {@link ProtectionDomain#createMemoryWindow}; threads may share one.
 *
 * <p>The region needs {@link Access#BIND_WINDOWS}, and no remote right of its own. A peer names the bytes by the
 * region's addresses and the window's key. Closing a region while a window is bound to it closes the windows that were
 * last bound to it. Close a window whose bind has failed.
 */
public final class MemoryWindow implements AutoCloseable {
    /** How a window is bound and revoked ({@code enum ibv_mw_type}). */
    public enum Type {
        /** Any peer of the domain may use it. {@link QueuePair#bind} moves it, and revokes it with a length of 0. */
        TYPE_1,
        /**
         * Only the peer of the queue pair that bound it may use it. {@link SendRequest#bind} binds it. It can be bound
         * again after {@link SendRequest#invalidate} here, or the peer's {@link SendRequest#invalidating}.
         */
        TYPE_2
    }

    private static final int KEY_TAG_MASK = 0xff;

    final long handle;
    private final Type type;
    private final int firstKey;
    private final AtomicInteger keys;
    private final Reclaimer reclaimer;

    MemoryWindow(long[] info, Type type, DomainLifetime lifetime) {
        this.handle = info[Abi.WINDOW_HANDLE];
        this.type = type;
        this.firstKey = (int) info[Abi.WINDOW_KEY];
        this.keys = new AtomicInteger(firstKey);
        reclaimer = lifetime.ofRequestResource(this, "A memory window", handle);
    }

    /** Returns the type. */
    public Type type() {
        return type;
    }

    /** Returns a key for the next bind of a type 2 window ({@code ibv_inc_rkey}). A key comes round again after 256. */
    public int nextKey() {
        return (firstKey & ~KEY_TAG_MASK) | (keys.incrementAndGet() & KEY_TAG_MASK);
    }

    /** Destroys the window ({@code ibv_dealloc_mw}), which revokes its key. */
    @Override
    public void close() {
        reclaimer.close();
    }
}
