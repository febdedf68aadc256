package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.verbena.Access;
import io.verbena.RdmaException;
import io.verbena.RdmaTimeoutException;
import io.verbena.RemoteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;

/** Traffic that runs until its device fails it: verbs writes, endpoint messages, and an idle endpoint's keepalive. */
final class Load {
    private final List<Future<Throwable>> endings = new ArrayList<>();

    Load(Rig rig) throws Exception {
        Rig.Pair pair = rig.pair();
        Endpoints busy = Endpoints.open(rig, Endpoints.options().keepalive(Duration.ZERO));
        Endpoints idle = Endpoints.open(rig, Endpoints.options().keepalive(Duration.ofSeconds(3)));
        var started = new CountDownLatch(2);
        repeat(started, () -> pair.client().perform(pair.client().write(pair.server().region, 0, 4096)));
        // Each round has a request outstanding, which is how an endpoint with no keepalive learns.
        RemoteBuffer counter = busy.server().share(rig.own(busy.serverPool().allocateShared(8, Access.REMOTE_ATOMIC)));
        repeat(started, () -> busy.client().fetchAndAdd(counter, 0, 1, Victim.HOUR));
        repeat(started, () -> idle.client().receive(Victim.HOUR));
        assertThat(started.await(Rig.PATIENCE.toSeconds(), TimeUnit.SECONDS)).isTrue();
        assertThat(endings).noneMatch(Future::isDone);
    }

    private void repeat(CountDownLatch started, Callable<?> step) {
        endings.add(Rig.inBackground(() -> catchThrowable(() -> {
            step.call();
            started.countDown();
            while (true) {
                step.call();
                Thread.sleep(2);
            }
        })));
    }

    void assertEnds() throws Exception {
        for (Future<Throwable> ending : endings) {
            Throwable cause = Rig.resultOf(ending);
            Soak.report("%s", cause);
            assertThat(cause).isInstanceOf(RdmaException.class).isNotInstanceOf(RdmaTimeoutException.class);
        }
    }
}
