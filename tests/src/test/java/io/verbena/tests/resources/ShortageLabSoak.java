package io.verbena.tests.resources;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.Program;
import io.verbena.tests.support.Soak;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ShortageLabSoak {
    @ParameterizedTest
    @ValueSource(strings = {"descriptors", "locked-memory"})
    void runningOutIsAClearErrorAndTheNextCallWorks(String what) throws Exception {
        String limit = what.equals("descriptors") ? "-n 256" : "-l 8192";
        String java = Program.java("", ResourceExhaustion.class, what);

        String output = Program.run(0, "ulimit %s; setpriv --bounding-set -ipc_lock %s", limit, java);

        assertThat(output).endsWith("survived\n").doesNotContain("panicked");
        Soak.report("out of %s: %s", what, output);
    }
}
