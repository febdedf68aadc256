package io.verbena.internal.jni;

/** Picks how to reach native code and memory. The jar holds another version of this class for JDK 22 and later. */
final class NativeAccess {
    private NativeAccess() {}

    static DataPath dataPath() {
        return new DataPath();
    }

    static RawMemory memory() {
        return new UnsafeMemory();
    }
}
