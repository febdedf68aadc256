package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Runs only in the tasks that use JDK 25. */
class NewJdkTest {
    @RegisterExtension
    final Rig rig = new Rig();

    @Test
    void aBufferOverAnArenaIsRefused() throws Exception {
        ByteBuffer buffer = NewJdk.arenaBuffer(64).slice(8, 8);

        assertThatThrownBy(() -> rig.side().register(buffer))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("MemorySegment");
    }

    /** A thread that blocked natively would keep its carrier, and those started after it would never run. */
    @Test
    void waitingVirtualThreadsFreeTheirCarriers() throws Exception {
        Rig.Pair pair = rig.pair();
        int threads = 300;
        var started = new CountDownLatch(threads);
        List<FutureTask<Long>> waits = new ArrayList<>();
        for (int i = 0; i < threads; i++) {
            waits.add(new FutureTask<>(() -> {
                started.countDown();
                return pair.server().received().id();
            }));
            NewJdk.startVirtualThread(waits.get(i));
        }
        assertThat(started.await(Rig.PATIENCE.toSeconds() / 2, TimeUnit.SECONDS))
                .isTrue();

        for (int id = 0; id < threads; id++) {
            ReceiveRequest receive = ReceiveRequest.empty().id(id);
            Rig.eventually(() -> pair.server().queuePair.postReceive(receive) == 1);
            pair.client().perform(SendRequest.send());
        }

        Set<Long> ids = new HashSet<>();
        for (FutureTask<Long> wait : waits) {
            ids.add(Rig.resultOf(wait));
        }
        assertThat(ids).hasSize(threads);
    }
}
