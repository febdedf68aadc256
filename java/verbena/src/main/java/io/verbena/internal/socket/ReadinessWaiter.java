package io.verbena.internal.socket;

import io.verbena.RdmaException;
import io.verbena.internal.jni.Native;

/** Something to sleep on until a kernel descriptor or a listener is ready: a native selector, opened on first use. */
final class ReadinessWaiter {
    private volatile long selector = Native.NONE;

    /** Returns the handle to sleep on. Call it with the same arguments, one thread at a time, and not once closed. */
    long handle(long source, int descriptor, int interest) throws RdmaException {
        if (selector == Native.NONE) {
            long opened = Native.openSelector();
            try {
                Native.setSelectorEntry(opened, 0, source, descriptor, interest);
            } catch (RdmaException e) {
                Native.close(opened);
                throw e;
            }
            selector = opened;
        }
        return selector;
    }

    void wake() {
        Native.raise(selector);
    }

    void close() {
        Native.close(selector);
    }
}
