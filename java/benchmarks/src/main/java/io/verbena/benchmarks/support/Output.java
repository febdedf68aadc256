package io.verbena.benchmarks.support;

import java.nio.file.Path;

/** Where the benchmarks write their results and scratch files. */
public final class Output {
    /** The folder, relative to the repository's root. */
    public static final Path FOLDER = Path.of("build/bench");

    private Output() {}
}
