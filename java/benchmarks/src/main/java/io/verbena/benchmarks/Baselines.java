package io.verbena.benchmarks;

import java.nio.ByteBuffer;

/** C code to compare with, from {@code baselines.c}. */
final class Baselines {
    static {
        System.loadLibrary("baselines");
    }

    private Baselines() {}

    static native int empty(long argument);

    static native void copy(ByteBuffer target, ByteBuffer source, int times);

    static native int pin(int nth);

    static native long openStubQueuePair();

    /** Returns the sum of the completions' ids, or -1. */
    static native long postAndPoll(long queuePair, int times);
}
