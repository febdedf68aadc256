package io.verbena;

import io.verbena.internal.jni.Native;
import io.verbena.internal.jni.NativeLibrary;

/** The code behind a {@link Device}. */
public enum Provider {
    /** InfiniBand, RoCE, iWARP and Soft-RoCE, through rdma-core, which is loaded when first needed. */
    IBVERBS,
    /** Shared memory between threads and processes of one user on one host. It needs nothing installed. */
    EMBEDDED;

    /**
     * Returns normally if this provider has a device that this process can use.
     *
     * @throws RdmaUnavailableException saying what is missing and how to get it
     */
    public void checkAvailable() throws RdmaUnavailableException {
        NativeLibrary.require();
        if (this == IBVERBS) {
            Native.checkHardware();
        }
    }
}
