package io.verbena;

import io.verbena.internal.jni.DataPath;
import io.verbena.internal.jni.NativeLibrary;

/** Information about the library itself. */
public final class Verbena {
    private Verbena() {}

    /**
     * Says how stateful calls reach native code: {@code "FFM"} on JDK 22 and later, and otherwise {@code "JNI"}. The
     * system property {@code verbena.dataPath=jni} forces the latter.
     *
     * @throws RdmaUnavailableException if the native library cannot be loaded
     */
    public static String dataPath() throws RdmaUnavailableException {
        NativeLibrary.require();
        return DataPath.CALLS.name();
    }
}
