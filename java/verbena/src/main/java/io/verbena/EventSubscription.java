package io.verbena;

import io.verbena.internal.jni.Native;
import io.verbena.internal.wait.Deadlines;
import io.verbena.internal.wait.Waits;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Delivers a device's asynchronous events to one listener until it is closed. Made by {@link Device#onEvent}.
 *
 * <p>The listener runs on a daemon thread of its own, so it may block and may call Verbena. What it throws goes to that
 * thread's uncaught-exception handler, and delivery goes on. If it falls 4,096 events behind, it loses the oldest.
 */
public final class EventSubscription implements AutoCloseable {
    private final long handle;
    private volatile boolean closed;

    EventSubscription(long handle, String device, Consumer<DeviceEvent> listener) {
        this.handle = handle;
        Thread thread = new Thread(() -> deliver(listener), "verbena-events-" + device);
        thread.setDaemon(true);
        thread.start();
    }

    private void deliver(Consumer<DeviceEvent> listener) {
        Thread current = Thread.currentThread();
        while (!closed) {
            try {
                long[] info = Waits.until(handle, Deadlines.LONGEST, this::next);
                if (info != null && !closed) {
                    DeviceEvent.of(info).ifPresent(listener);
                }
            } catch (InterruptedException e) {
                close();
            } catch (RdmaException e) {
                close();
                current.getUncaughtExceptionHandler().uncaughtException(current, e);
            } catch (RuntimeException | AssertionError e) {
                current.getUncaughtExceptionHandler().uncaughtException(current, e);
            }
        }
    }

    /** Returns an empty array once closed. */
    private long @Nullable [] next() {
        try {
            long[] info = Native.nextDeviceEvent(handle);
            return info.length == 0 ? null : info;
        } catch (IllegalStateException closedMeanwhile) {
            return new long[0];
        }
    }

    /** Stops the delivery and ends the thread. It does not wait for a call of the listener that has begun. */
    @Override
    public void close() {
        closed = true;
        Native.close(handle);
    }
}
