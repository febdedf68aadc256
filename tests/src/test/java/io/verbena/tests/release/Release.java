package io.verbena.tests.release;

import io.verbena.tests.support.Program;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.Objects;
import java.util.stream.Stream;

/** The latest release's {@code build/dist}. */
final class Release {
    static final Path DIST = Path.of(
            Objects.requireNonNull(System.getProperty("verbena.test.release"), "./dev soak released sets the release"));

    private Release() {}

    /** Returns the library's jar in a distribution. */
    static Path libraryIn(Path dist) throws IOException {
        try (Stream<Path> jars = Files.list(dist.resolve("lib"))) {
            return jars.filter(jar -> jar.getFileName().toString().matches("verbena-\\d.*"))
                    .findAny()
                    .orElseThrow();
        }
    }

    /** Copies the release's programs into a folder, with today's library in place of theirs, as a user upgrades. */
    static Path upgradeIn(Path folder) throws Exception {
        Program.run(0, "cp -r '%1$s/bin' '%1$s/lib' '%2$s'", DIST, folder);
        Files.copy(libraryIn(Program.DIST), libraryIn(folder), StandardCopyOption.REPLACE_EXISTING);
        // The agent has a copy of the library inside, which the launchers' class path could find first.
        String agent = "lib/verbena-agent.jar";
        Files.copy(Program.DIST.resolve(agent), folder.resolve(agent), StandardCopyOption.REPLACE_EXISTING);
        return folder;
    }
}
