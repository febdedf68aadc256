package io.verbena.tests.fuzz;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.Soak;
import org.junit.jupiter.api.Test;

class RandomCallsLabTest {
    @Test
    void noSequenceOfCallsCrashesOrHangs() throws Exception {
        String summary = RandomCalls.run(Soak.SEED, Soak.sizeOr(400));

        assertThat(summary).startsWith("Made ");
        Soak.report("%s", summary);
    }
}
