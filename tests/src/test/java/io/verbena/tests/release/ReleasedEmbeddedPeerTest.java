package io.verbena.tests.release;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.Program;
import java.nio.file.Path;
import org.junit.jupiter.params.Parameter;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The embedded device's protocol may change between releases, but only together with its version. */
@ParameterizedClass
@ValueSource(booleans = {true, false})
class ReleasedEmbeddedPeerTest {
    @Parameter
    boolean releaseServes;

    private static Path bin(boolean ofRelease) {
        return (ofRelease ? Release.DIST : Program.DIST).resolve("bin");
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
        verbena ping                    | -s                 | -c -C 60 -V                     | 60 rounds
        verbena-example tagged-pingpong | serve              | call localhost -n 800           | 800 rounds
        verbena-example tagged-pingpong | serve              | call localhost -n 10 -s 300000  | 10 rounds
        verbena-example rstream         | -S 70001 -C 9 -T v | -S 70001 -C 9 -T v -s localhost | verified
        """)
    void aClientWorksOrIsToldThatTheVersionsDiffer(String program, String serve, String call, String success)
            throws Exception {
        try (Program server = Program.start("%s/%s %s -p 0", bin(releaseServes), program, serve)) {
            assertThat(Program.run(0, "%s/%s %s -p %s; true", bin(!releaseServes), program, call, server.awaitPort()))
                    .containsAnyOf(success, "another version of the embedded device's protocol");
        }
    }
}
