package io.verbena.tests.fuzz;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.Program;
import io.verbena.tests.support.Soak;
import java.util.Objects;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** In a JVM of its own, where a crash, a complaint of the JNI checker or a native thread's panic can be seen. */
class RandomCallsProgramTest {
    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void noSequenceOfCallsCrashesOrHangs(boolean onNewJdk) throws Exception {
        long calls = Soak.sizeOr(16_000) / 2;
        String folder = onNewJdk
                ? Objects.requireNonNull(System.getenv("VERBENA_NEW_JDK"), "./dev sets VERBENA_NEW_JDK") + "/bin/"
                : "";
        String java = Program.java("-Xcheck:jni", RandomCalls.class, Soak.SEED + (onNewJdk ? 1 : 0), calls);

        String output = Program.run(0, "%s%s", folder, java);

        assertThat(output).matches("Made \\d+ calls: .*\n");
        Soak.report("%s", output.strip());
    }
}
