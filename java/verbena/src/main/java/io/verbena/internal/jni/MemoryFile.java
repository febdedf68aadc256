package io.verbena.internal.jni;

import java.io.IOException;
import java.nio.file.Path;

/** A file in no folder. Making one takes FFM, so the jar holds another version of this class for JDK 22 and later. */
final class MemoryFile {
    private MemoryFile() {}

    @SuppressWarnings("DoNotCallSuggester") // The version for JDK 22 returns.
    static Path create() throws IOException {
        throw new IOException("loading with no folder needs JDK 22 or later, and a multi-release jar");
    }
}
