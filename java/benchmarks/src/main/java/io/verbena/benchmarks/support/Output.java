package io.verbena.benchmarks.support;

import java.nio.charset.StandardCharsets;
import java.nio.file.Path;

/** Where the benchmarks write their results. */
public final class Output {
    /** The folder, relative to the repository's root. */
    public static final Path FOLDER = Path.of("build/bench");

    private Output() {}

    /** Prints Markdown as UTF-8, since the default charset of a bare server has no micro sign. */
    public static void print(String markdown) {
        System.out.writeBytes(markdown.getBytes(StandardCharsets.UTF_8));
        System.out.flush();
    }
}
