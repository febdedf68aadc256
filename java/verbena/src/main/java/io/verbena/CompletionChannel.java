package io.verbena;

import io.verbena.internal.jni.Native;
import io.verbena.internal.util.Reclaimer;
import io.verbena.internal.wait.Waits;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/**
 * Lets a thread sleep until any of several completion queues has a completion ({@code ibv_comp_channel}). To wait on a
 * single queue, {@link PollCompletions#await} is simpler.
 *
 * <p>The loop is: {@linkplain CompletionQueue#arm() arm} a queue, poll it until it is empty, take an event here, and
 * start again with the queue that the event names. One event may stand for many completions, or for none that are left.
 * Verbena acknowledges events for you. Threads may share a channel.
 */
public final class CompletionChannel implements AutoCloseable {
    final long handle;
    private final Map<Long, CompletionQueue> queues = new ConcurrentHashMap<>();
    private final Reclaimer reclaimer;

    CompletionChannel(long handle) {
        this.handle = handle;
        reclaimer = new Reclaimer(this, "A completion channel", handle);
    }

    /** Takes an event ({@code ibv_get_cq_event}) without blocking, and returns its queue, or null if there is none. */
    public @Nullable CompletionQueue poll() throws RdmaException {
        for (long token; (token = Native.nextChannelEvent(handle)) != Native.NONE; ) {
            CompletionQueue queue = queues.get(token);
            if (queue != null) {
                return queue;
            }
        }
        return null;
    }

    /** Waits for an event, and returns its queue, or null if the time runs out. */
    public @Nullable CompletionQueue poll(Duration timeout) throws RdmaException, InterruptedException {
        return Waits.until(handle, timeout, this::poll);
    }

    /** Closes this object and ends every wait on it. Its queues can still be polled. */
    @Override
    public void close() {
        reclaimer.close();
    }

    void add(CompletionQueue queue) {
        queues.put(queue.token, queue);
    }

    void remove(CompletionQueue queue) {
        queues.remove(queue.token);
    }
}
