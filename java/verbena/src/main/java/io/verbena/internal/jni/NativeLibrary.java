package io.verbena.internal.jni;

import io.verbena.RdmaException;
import io.verbena.RdmaUnavailableException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.InvalidPathException;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Loads the Rust library out of the jar, once for each class loader. */
public final class NativeLibrary {
    /** Tells the library which class to bind to. The JVM interns it, so it also locks across class loaders. */
    private static final String LOADING_PROPERTY = "verbena.loading";

    private record Failure(String attempt, Throwable cause) {}

    private static final @Nullable Failure FAILURE = start();

    private NativeLibrary() {}

    public static void require() throws RdmaUnavailableException {
        if (FAILURE != null) {
            var failure = Exceptions.create(
                    RdmaUnavailableException.class, "Cannot " + FAILURE.attempt + ": " + FAILURE.cause.getMessage());
            failure.initCause(FAILURE.cause);
            throw failure;
        }
    }

    private static @Nullable Failure start() {
        Throwable notLoaded = load();
        if (notLoaded != null) {
            return new Failure("load Verbena's native library", notLoaded);
        }
        try {
            Native.trustUsers(System.getProperty("verbena.embedded.trustedUsers", ""));
            return null;
        } catch (RuntimeException e) {
            return new Failure("start Verbena", e);
        }
    }

    private static @Nullable Throwable load() {
        try {
            NativeAccess.requireModules();
            String path = System.getProperty("verbena.library");
            if (path == null) {
                loadCopyOf(readFromJar());
            } else {
                loadNamed(Path.of(path));
            }
            if (Native.fingerprint() != Abi.FINGERPRINT) {
                throw new IOException(
                        path == null
                                ? "it comes from another build. Keep one version of Verbena on the class path."
                                : path
                                        + " comes from another build. Extract it again from this jar, or unset"
                                        + " verbena.library.");
            }
            return null;
        } catch (IllegalCallerException denied) {
            String module = Objects.requireNonNullElse(Native.class.getModule().getName(), "ALL-UNNAMED");
            return new IOException(
                    "the JVM denies native access. Start it with --enable-native-access=" + module + ".", denied);
        } catch (IOException | RuntimeException | LinkageError e) {
            return e;
        }
    }

    private static byte[] readFromJar() throws IOException {
        String platform = System.getProperty("os.name").toLowerCase(Locale.ROOT) + "-"
                + System.getProperty("os.arch").replace("amd64", "x86_64");
        // The file lies in the API's package. Its name is relative to a class there, so shading moves both together.
        try (InputStream library = RdmaException.class.getResourceAsStream("libverbena-" + platform + ".so")) {
            if (library == null) {
                throw new IOException("this jar has none for " + platform + ". A release jar covers linux-x86_64 and"
                        + " linux-aarch64, and any other only the kind of machine that built it.");
            }
            return library.readAllBytes();
        }
    }

    private static void loadNamed(Path file) throws IOException {
        try {
            loadFile(file);
        } catch (UnsatisfiedLinkError e) {
            // The JVM gives a file to one class loader only, and has no other way of saying so.
            if (!String.valueOf(e.getMessage()).contains("another classloader")) {
                throw new IOException(e.getMessage() + ". Correct verbena.library, or leave it unset.", e);
            }
            loadCopyOf(Files.readAllBytes(file));
        }
    }

    private static void loadCopyOf(byte[] library) throws IOException {
        var failures = new StringBuilder();
        for (String folder : folders()) {
            try {
                loadCopyIn(Path.of(folder), library);
                return;
            } catch (IOException | InvalidPathException | UnsatisfiedLinkError e) {
                failures.append("\n  ").append(folder).append(": ").append(e);
            }
        }
        try {
            loadFile(Files.write(MemoryFile.create(), library));
        } catch (IOException | UnsatisfiedLinkError e) {
            if (runsOnMusl()) {
                throw new IOException(
                        "it needs glibc, and this JVM runs on musl, as Alpine's does. Use an image that has glibc, such"
                                + " as one of Debian, Ubuntu or Red Hat.",
                        e);
            }
            throw new IOException("no copy of it would load. It needs glibc, and a folder that is writable and not"
                    + " mounted noexec. Set java.io.tmpdir to one, or verbena.library to an installed copy." + failures
                    + "\n  memory: " + e.getMessage());
        }
    }

    private static boolean runsOnMusl() {
        try {
            return Files.readString(Path.of("/proc/self/maps"), StandardCharsets.ISO_8859_1)
                    .contains("/ld-musl-");
        } catch (IOException noProc) {
            return false;
        }
    }

    private static List<String> folders() {
        return Stream.of(
                        System.getProperty("java.io.tmpdir"),
                        System.getenv("XDG_RUNTIME_DIR"),
                        "/dev/shm",
                        "/var/tmp",
                        System.getProperty("user.home"))
                .filter(folder -> folder != null && !folder.isEmpty())
                .distinct()
                .toList();
    }

    private static void loadCopyIn(Path folder, byte[] library) throws IOException {
        Path copy = Files.createTempFile(folder, "libverbena-", ".so");
        try {
            loadFile(Files.write(copy, library));
        } finally {
            Files.deleteIfExists(copy);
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
