package io.verbena.benchmarks.support;

import java.nio.ByteBuffer;

/** The C code that Verbena is compared with, and CPU pinning. Both are in {@code baselines.c}. */
public final class Baselines {
    static {
        System.loadLibrary("baselines");
    }

    private Baselines() {}

    /** Does nothing, which shows the cost of a JNI call. */
    public static native int empty(long argument);

    /** Copies one direct buffer to another with {@code memcpy}, {@code times} times. */
    public static native void copy(ByteBuffer target, ByteBuffer source, int times);

    /** Pins this thread to the nth core that it may use, and returns that core's number, or -1. */
    public static native int pin(int nth);

    /** Creates a queue pair on the stub driver, and returns its address. */
    public static native long openStubQueuePair();

    /** Posts a send and polls it, {@code times} times. Returns the sum of the completions' ids, or -1 on a failure. */
    public static native long postAndPoll(long queuePair, int times);
}
