package io.verbena;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import org.jspecify.annotations.Nullable;

/** Loads the Rust library out of the jar, once for each class loader. */
final class NativeLibrary {
    /** Tells the library which class to bind to. The JVM interns it, so it also locks across class loaders. */
    private static final String LOADING_PROPERTY = "verbena.loading";

    @SuppressWarnings("StaticAssignmentOfThrowable") // It is only ever the cause of a new exception.
    private static final @Nullable Throwable FAILURE = load();

    private NativeLibrary() {}

    static void require() throws RdmaUnavailableException {
        if (FAILURE != null) {
            var refusal = new RdmaUnavailableException("Cannot load Verbena's native library: " + FAILURE.getMessage());
            refusal.initCause(FAILURE);
            throw refusal;
        }
    }

    private static @Nullable Throwable load() {
        try {
            String path = System.getProperty("verbena.library");
            if (path == null) {
                loadFromJar();
            } else {
                loadFile(Path.of(path));
            }
            if (Native.fingerprint() != Abi.FINGERPRINT) {
                throw new IOException("it comes from another build. Keep one version of Verbena on the class path.");
            }
            return null;
        } catch (IOException | RuntimeException | LinkageError e) {
            return e;
        }
    }

    private static void loadFromJar() throws IOException {
        String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
        try (InputStream library = NativeLibrary.class.getResourceAsStream("libverbena-" + platform + ".so")) {
            if (library == null) {
                throw new IOException("this jar has none for " + platform + ". Verbena runs on Linux; build the jar "
                        + "on the kind of machine that runs it.");
            }
            try {
                loadCopyOf(library);
            } catch (IOException | UnsatisfiedLinkError e) {
                throw new IOException(
                        e + ". It is unpacked into java.io.tmpdir (" + System.getProperty("java.io.tmpdir")
                                + "), which must be writable and not mounted noexec; or set verbena.library to a copy.",
                        e);
            }
        }
    }

    private static void loadCopyOf(InputStream library) throws IOException {
        Path copy = Files.createTempFile("libverbena-", ".so");
        try {
            try (OutputStream out = Files.newOutputStream(copy)) {
                library.transferTo(out);
            }
            loadFile(copy);
        } finally {
            Files.delete(copy);
        }
    }

    @SuppressWarnings("restricted")
    private static void loadFile(Path file) {
        synchronized (LOADING_PROPERTY) {
            System.setProperty(LOADING_PROPERTY, Native.class.getName());
            try {
                System.load(file.toAbsolutePath().toString());
            } finally {
                System.clearProperty(LOADING_PROPERTY);
            }
        }
    }
}
