package io.verbena.internal.wait;

import io.verbena.RdmaException;
import io.verbena.ResourceLimitException;
import io.verbena.internal.jni.Native;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.spi.AbstractSelectableChannel;
import java.nio.channels.spi.AbstractSelector;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.locks.LockSupport;

/**
 * Puts a platform thread to sleep in native code. It is a selector only because that is the JDK's one public way to be
 * called when a thread is interrupted, which by itself does not end a native wait.
 */
public final class NativeSleeper extends AbstractSelector {
    /** Each holds an eventfd, so they are pooled and not kept by threads. */
    private static final Queue<NativeSleeper> IDLE = new ArrayBlockingQueue<>(32);

    private static final long FALLBACK_SLEEP_NANOS = 1_000_000;

    private final long waker;

    @SuppressWarnings(
            "NullAway") // The provider is only ever handed back, and asking for one would fix the JVM's choice.
    private NativeSleeper() throws RdmaException {
        super(null);
        waker = Native.createWaker();
    }

    public static void sleep(long object, long stamp, long nanos) throws RdmaException {
        NativeSleeper idle = IDLE.poll();
        NativeSleeper sleeper;
        try {
            sleeper = idle != null ? idle : new NativeSleeper();
        } catch (ResourceLimitException noDescriptor) {
            // Poll instead of failing: connections still work, and a progress loop has no caller to throw to.
            LockSupport.parkNanos(Math.min(nanos, FALLBACK_SLEEP_NANOS));
            return;
        }
        try {
            sleeper.begin();
            Native.sleep(object, stamp, sleeper.waker, nanos);
        } finally {
            sleeper.end();
            if (!IDLE.offer(sleeper)) {
                sleeper.implCloseSelector();
            }
        }
    }

    @Override
    public Selector wakeup() {
        Native.wake(waker);
        return this;
    }

    @Override
    protected void implCloseSelector() {
        Native.close(waker);
    }

    @Override
    protected SelectionKey register(AbstractSelectableChannel channel, int operations, Object attachment) {
        throw new UnsupportedOperationException();
    }

    @Override
    public Set<SelectionKey> keys() {
        throw new UnsupportedOperationException();
    }

    @Override
    public Set<SelectionKey> selectedKeys() {
        throw new UnsupportedOperationException();
    }

    @Override
    public int selectNow() {
        throw new UnsupportedOperationException();
    }

    @Override
    public int select(long timeout) {
        throw new UnsupportedOperationException();
    }

    @Override
    public int select() {
        throw new UnsupportedOperationException();
    }
}
