package io.verbena.tests.failure;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.Soak;
import io.verbena.tests.support.Testbed;
import java.nio.file.Path;
import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.io.TempDir;

/** Only the soak runs it, since a second JVM costs the lab over ten seconds. */
class KilledPeerLabSoak {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    @Test
    void everyWaitEndsWithAnErrorAndNothingIsLeft(@TempDir Path folder) throws Exception {
        for (long round = Soak.sizeOr(1); round > 0; round--) {
            Duration taken = new SurvivingPeer(testbed).killPeer(folder, round % 2 == 0, 0);
            assertThat(taken).isLessThan(Testbed.TIMEOUT);
            Soak.report("a peer was killed; the slowest wait ended after %d ms", taken.toMillis());
            testbed.closeAll();
        }
    }
}
