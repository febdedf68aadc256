package io.verbena.benchmarks;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;

/** A JDK to measure on, named for the data path that Verbena takes there. */
record Jvm(String dataPath, String home) {
    static final Path NATIVES = Path.of("java/benchmarks/build/native").toAbsolutePath();
    static final Jvm JNI = new Jvm("JNI", System.getProperty("java.home"));
    static final Jvm FFM = new Jvm("FFM", Objects.requireNonNullElse(System.getenv("VERBENA_NEW_JDK"), JNI.home));

    /** A command that runs a class of the benchmarks. Its errors go to ours. */
    ProcessBuilder command(String mainClass, List<String> arguments) {
        List<String> words = new ArrayList<>(List.of(
                home + "/bin/java",
                "--enable-native-access=ALL-UNNAMED",
                "--add-opens=java.base/jdk.internal.misc=ALL-UNNAMED",
                "-Dverbena.dataPath=" + dataPath,
                "-Djava.library.path=" + NATIVES,
                "-cp",
                System.getProperty("java.class.path"),
                mainClass));
        words.addAll(arguments);
        return new ProcessBuilder(words).redirectError(ProcessBuilder.Redirect.INHERIT);
    }

    String version() throws IOException {
        return Files.readString(Path.of(home, "release")).replaceAll("(?s).*JAVA_VERSION=\"([^\"]*).*", "$1");
    }
}
