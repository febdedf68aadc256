package io.verbena.tests.resources;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.Program;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** The heap is so large that the program's own garbage would bring no collection in time. */
class ClosedRegionsProgramTest {
    private static String churn(String options, String what) throws Exception {
        return Program.run(0, "%s", Program.java("-Xms512m -Xmx512m -Xlog:gc " + options, RegionChurn.class, what));
    }

    @ParameterizedTest
    @ValueSource(strings = {"shared", "kept"})
    void allocatingAndClosingGoesOnWithExplicitCollectionsDisabled(String what) throws Exception {
        assertThat(churn("-XX:+DisableExplicitGC", what)).contains("survived");
    }

    @ParameterizedTest
    @ValueSource(strings = {"small", "apart", "huge"})
    void mappingAndClosingCausesNoFullCollection(String what) throws Exception {
        assertThat(churn("", what)).contains("survived").doesNotContain("Pause Full");
    }

    @ParameterizedTest
    @ValueSource(strings = {"-XX:+UseSerialGC", "-XX:-UseSerialGC -XX:+UseG1GC"})
    void regionsThatGrewOldWhileOpenAreReclaimedToo(String collector) throws Exception {
        String options = "-XX:+DisableExplicitGC -XX:MaxTenuringThreshold=0 " + collector;

        assertThat(churn(options, "old")).contains("survived");
    }
}
