package io.verbena.tests.failure;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.Soak;
import io.verbena.tests.support.Testbed;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.io.TempDir;

class KilledPeerProgramTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    /** Kills a peer, in every other round after stopping it. Only the soak, on an idle machine, checks the timing. */
    @Test
    void everyWaitEndsWithAnErrorAndNothingIsLeft(@TempDir Path folder) throws Exception {
        var random = new Random(Soak.SEED);
        Duration slowest = Duration.ZERO;
        for (long round = Soak.sizeOr(2); round > 0; round--) {
            Duration taken = new SurvivingPeer(testbed).killPeer(folder, round % 2 == 0, random.nextInt(50));
            slowest = taken.compareTo(slowest) > 0 ? taken : slowest;
            testbed.closeAll();
        }
        Soak.report("%d peers killed; the slowest wait ended after %d ms", Soak.sizeOr(0), slowest.toMillis());
        assertThat(slowest).isLessThan(Soak.IS_ON ? Duration.ofSeconds(2) : Testbed.TIMEOUT);
    }
}
