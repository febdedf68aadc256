package io.verbena.internal.socket;

import io.verbena.RdmaException;
import io.verbena.internal.jni.Native;

/** Something to sleep on until a kernel descriptor or a listener is ready: a native selector, opened on first use. */
final class ReadinessWaiter {
    private volatile long selector = Native.NONE;

    /** Every call must name the same things. One thread calls it at a time, and none once it is closed. */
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
