package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.assertj.core.api.Assertions.fail;

import io.verbena.Access;
import io.verbena.RdmaException;
import io.verbena.RdmaTimeoutException;
import io.verbena.RemoteBuffer;
import java.io.IOException;
import java.io.OutputStream;
import java.net.Socket;
import java.net.SocketException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import jdk.net.ExtendedSocketOptions;

/** Traffic that runs until its device fails it: at each layer, something busy and something with only a keepalive. */
final class Load {
    private record Ending(Future<Throwable> cause, Class<? extends IOException> expected) {}

    private final List<Ending> endings = new ArrayList<>();
    private final CountDownLatch started = new CountDownLatch(3);

    Load(Rig rig) throws Exception {
        Rig.Pair pair = rig.pair();
        Endpoints busy = Endpoints.open(rig, Endpoints.options().keepalive(Duration.ZERO));
        Endpoints idle = Endpoints.open(rig, Endpoints.options().keepalive(Duration.ofSeconds(3)));

        repeat(RdmaException.class, () -> pair.client().perform(pair.client().write(pair.server().region, 0, 4096)));
        // Each round has a request outstanding, which is how an endpoint with no keepalive learns.
        RemoteBuffer counter = busy.server().share(rig.own(busy.serverPool().allocateShared(8, Access.REMOTE_ATOMIC)));
        repeat(RdmaException.class, () -> busy.client().fetchAndAdd(counter, 0, 1, Victim.HOUR));
        repeat(RdmaException.class, () -> idle.client().receive(Victim.HOUR));
        var talking = Sockets.RDMA.sockets(rig);
        Rig.inBackground(() -> talking.server().getInputStream().transferTo(OutputStream.nullOutputStream()));
        repeat(SocketException.class, () -> {
            talking.client().getOutputStream().write(1);
            return talking;
        });
        Socket quiet = Sockets.RDMA.sockets(rig).client();
        quiet.setOption(ExtendedSocketOptions.TCP_KEEPIDLE, 3).setKeepAlive(true);
        repeat(
                SocketException.class,
                () -> fail("The read returned %d", quiet.getInputStream().read()));

        assertThat(started.await(Rig.PATIENCE.toSeconds(), TimeUnit.SECONDS)).isTrue();
        assertThat(endings).noneMatch(ending -> ending.cause.isDone());
    }

    private void repeat(Class<? extends IOException> expected, Callable<?> step) {
        endings.add(new Ending(
                Rig.inBackground(() -> catchThrowable(() -> {
                    step.call();
                    started.countDown();
                    while (true) {
                        step.call();
                        Thread.sleep(2);
                    }
                })),
                expected));
    }

    void assertEnds() throws Exception {
        for (Ending ending : endings) {
            Throwable cause = Rig.resultOf(ending.cause);
            Soak.report("%s", cause);
            assertThat(cause).isInstanceOf(ending.expected).isNotInstanceOf(RdmaTimeoutException.class);
        }
    }
}
