package io.verbena;

import io.verbena.internal.jni.Native;

/**
 * The arming of one completion queue, prepared once and run as often as needed.
 *
 * <p>Made by {@link CompletionQueue#prepareArm}. It holds nothing that needs closing, and threads may share it.
 */
public final class ArmQueue {
    private final CompletionQueue queue;
    private final boolean solicitedOnly;

    ArmQueue(CompletionQueue queue, boolean solicitedOnly) {
        this.queue = queue;
        this.solicitedOnly = solicitedOnly;
    }

    /**
     * Asks for one event on the queue's channel ({@code ibv_req_notify_cq}), without allocating. Completions that are
     * already in the queue raise none, so poll once more before sleeping.
     *
     * @throws IllegalStateException if the queue is closed, or was made without a {@link CompletionChannel}
     */
    public void execute() {
        Native.checkedCount(Native.arm(queue.handle, solicitedOnly));
    }
}
