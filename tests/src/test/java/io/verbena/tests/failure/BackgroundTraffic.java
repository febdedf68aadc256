package io.verbena.tests.failure;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.assertj.core.api.Assertions.fail;

import io.verbena.Access;
import io.verbena.RdmaException;
import io.verbena.RdmaTimeoutException;
import io.verbena.RemoteBuffer;
import io.verbena.tests.support.EndpointPair;
import io.verbena.tests.support.Soak;
import io.verbena.tests.support.SocketKind;
import io.verbena.tests.support.Testbed;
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
final class BackgroundTraffic {
    private record Ending(Future<Throwable> cause, Class<? extends IOException> expected) {}

    private final List<Ending> endings = new ArrayList<>();
    private final CountDownLatch started = new CountDownLatch(3);

    BackgroundTraffic(Testbed testbed) throws Exception {
        Testbed.Pair pair = testbed.pair();
        EndpointPair busy = EndpointPair.open(testbed, EndpointPair.options().keepalive(Duration.ZERO));
        EndpointPair idle = EndpointPair.open(testbed, EndpointPair.options().keepalive(Duration.ofSeconds(3)));

        repeat(RdmaException.class, () -> pair.client().perform(pair.client().write(pair.server().region, 0, 4096)));
        // Each round has a request outstanding, which is how an endpoint with no keepalive learns.
        RemoteBuffer counter =
                busy.server().share(testbed.own(busy.serverPool().allocateShared(8, Access.REMOTE_ATOMIC)));
        repeat(RdmaException.class, () -> busy.client().fetchAndAdd(counter, 0, 1, Testbed.HOUR));
        repeat(RdmaException.class, () -> idle.client().receive(Testbed.HOUR));
        var talking = SocketKind.RDMA.sockets(testbed);
        Testbed.inBackground(() -> talking.server().getInputStream().transferTo(OutputStream.nullOutputStream()));
        repeat(SocketException.class, () -> {
            talking.client().getOutputStream().write(1);
            return talking;
        });
        Socket quiet = SocketKind.RDMA.sockets(testbed).client();
        quiet.setOption(ExtendedSocketOptions.TCP_KEEPIDLE, 3).setKeepAlive(true);
        repeat(
                SocketException.class,
                () -> fail("The read returned %d", quiet.getInputStream().read()));

        assertThat(started.await(Testbed.PATIENCE.toSeconds(), TimeUnit.SECONDS))
                .isTrue();
        assertThat(endings).noneMatch(ending -> ending.cause.isDone());
    }

    private void repeat(Class<? extends IOException> expected, Callable<?> step) {
        endings.add(new Ending(
                Testbed.inBackground(() -> catchThrowable(() -> {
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
            Throwable cause = Testbed.resultOf(ending.cause);
            Soak.report("%s", cause);
            assertThat(cause).isInstanceOf(ending.expected).isNotInstanceOf(RdmaTimeoutException.class);
        }
    }
}
