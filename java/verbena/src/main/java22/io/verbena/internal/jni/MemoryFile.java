package io.verbena.internal.jni;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_INT;

import java.io.IOException;
import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.invoke.MethodHandle;
import java.nio.file.Path;

/** A file in no folder ({@code memfd_create}), which no mount option applies to. */
final class MemoryFile {
    private static final int CLOSE_ON_EXEC = 1;

    private MemoryFile() {}

    /** The descriptor stays open: the dynamic linker knows a library by its path, so that path must not be reused. */
    @SuppressWarnings("restricted")
    static Path create() throws IOException {
        Linker linker = Linker.nativeLinker();
        MethodHandle create = linker.downcallHandle(
                linker.defaultLookup().find("memfd_create").orElseThrow(() -> new IOException("no memfd_create")),
                FunctionDescriptor.of(JAVA_INT, ADDRESS, JAVA_INT));
        int descriptor;
        try (Arena arena = Arena.ofConfined()) {
            descriptor = (int) create.invokeExact(arena.allocateFrom("libverbena"), CLOSE_ON_EXEC);
        } catch (Throwable e) {
            throw new IOException("memfd_create could not be called: " + e, e);
        }
        if (descriptor < 0) {
            throw new IOException("the kernel refused memfd_create");
        }
        return Path.of("/proc/self/fd/" + descriptor);
    }
}
