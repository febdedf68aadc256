package io.verbena.tests.resources;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.Program;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ShortageProgramTest {
    @ParameterizedTest
    @ValueSource(strings = {"descriptors", "memory"})
    void runningOutIsAClearErrorAndTheNextCallWorks(String what) throws Exception {
        String output = Program.run(0, "ulimit -n 256; %s", Program.java("", ResourceExhaustion.class, what));

        assertThat(output).endsWith("survived\n").doesNotContain("panicked");
    }
}
