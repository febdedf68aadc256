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

/** Traffic at every layer that runs until the device fails. Some connections are busy, and some only keep alive. */
final class BackgroundTraffic {
    private record Failure(Future<Throwable> cause, Class<? extends IOException> expected) {}

    private final List<Failure> failures = new ArrayList<>();
    private final CountDownLatch started = new CountDownLatch(3);

    BackgroundTraffic(Testbed testbed) throws Exception {
        Testbed.Pair pair = testbed.pair();
        EndpointPair busy = EndpointPair.open(testbed, EndpointPair.options().keepalive(Duration.ZERO));
        EndpointPair idle = EndpointPair.open(testbed, EndpointPair.options().keepalive(Duration.ofSeconds(3)));

        repeat(RdmaException.class, () -> pair.client().perform(pair.client().write(pair.server().region, 0, 4096)));
        // Each round has a request outstanding, and only its failure tells an endpoint with no keepalive.
        RemoteBuffer counter =
                busy.server().share(testbed.own(busy.serverPool().allocateShared(8, Access.REMOTE_ATOMIC)));
        repeat(RdmaException.class, () -> busy.client().fetchAndAdd(counter, 0, 1, Testbed.HOUR));
        repeat(RdmaException.class, () -> idle.client().receive(Testbed.HOUR));
        var busySockets = SocketKind.RDMA.sockets(testbed);
        Testbed.inBackground(() -> busySockets.server().getInputStream().transferTo(OutputStream.nullOutputStream()));
        repeat(SocketException.class, () -> {
            busySockets.client().getOutputStream().write(1);
            return busySockets;
        });
        Socket idleSocket = SocketKind.RDMA.sockets(testbed).client();
        idleSocket.setOption(ExtendedSocketOptions.TCP_KEEPIDLE, 3).setKeepAlive(true);
        repeat(
                SocketException.class,
                () -> fail("The read returned %d", idleSocket.getInputStream().read()));

        assertThat(started.await(Testbed.TIMEOUT.toSeconds(), TimeUnit.SECONDS)).isTrue();
        assertThat(failures).noneMatch(failure -> failure.cause.isDone());
    }

    private void repeat(Class<? extends IOException> expected, Callable<?> step) {
        failures.add(new Failure(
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
        for (Failure failure : failures) {
            Throwable cause = Testbed.resultOf(failure.cause);
            Soak.report("%s", cause);
            assertThat(cause).isInstanceOf(failure.expected).isNotInstanceOf(RdmaTimeoutException.class);
        }
    }
}
