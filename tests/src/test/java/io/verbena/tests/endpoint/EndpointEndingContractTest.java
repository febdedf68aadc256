package io.verbena.tests.endpoint;

import static io.verbena.tests.support.EndpointPair.assertFails;
import static io.verbena.tests.support.EndpointPair.numbered;
import static io.verbena.tests.support.EndpointPair.take;
import static io.verbena.tests.support.Testbed.SHORT_WAIT;
import static io.verbena.tests.support.Testbed.TIMEOUT;
import static io.verbena.tests.support.Testbed.assertRefused;
import static io.verbena.tests.support.Testbed.eventually;
import static io.verbena.tests.support.Testbed.inBackground;
import static io.verbena.tests.support.Testbed.randomBytes;
import static io.verbena.tests.support.Testbed.resultOf;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.verbena.ConnectionLostException;
import io.verbena.ConnectionRejectedException;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.LeasedBuffer;
import io.verbena.Listener;
import io.verbena.NobodyListeningException;
import io.verbena.PeerClosedException;
import io.verbena.RdmaTimeoutException;
import io.verbena.tests.support.EndpointPair;
import io.verbena.tests.support.Testbed;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.function.IntUnaryOperator;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** How endpoints close and fail. */
class EndpointEndingContractTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    @Test
    void closeDeliversWhatWasSentAndThenThePeerLearnsOfIt() throws Exception {
        EndpointPair pair = EndpointPair.open(testbed, EndpointPair.options().receiveBacklog(50_000));
        IntUnaryOperator sizeOf = number -> number % 10 == 9 ? 300_000 : 100;
        List<Future<?>> sends = IntStream.range(0, 100)
                .<Future<?>>mapToObj(number -> pair.client().sendAsync(numbered(number, sizeOf.applyAsInt(number))))
                .toList();
        Future<?> closing = inBackground(() -> {
            pair.client().close(TIMEOUT);
            pair.client().group().close();
            return null;
        });
        for (int number = 0; number < 100; number++) {
            if (number == 99) {
                resultOf(closing);
            }
            assertThat(take(pair.server().receive(TIMEOUT))).isEqualTo(numbered(number, sizeOf.applyAsInt(number)));
        }
        assertThat(sends).allMatch(send -> send.isDone() && !((CompletableFuture<?>) send).isCompletedExceptionally());
        assertRefused(() -> pair.server().receive(TIMEOUT), PeerClosedException.class, "has closed");
        assertRefused(() -> pair.server().send(new byte[1], TIMEOUT), PeerClosedException.class, "has closed");
        assertRefused(() -> pair.client().send(new byte[1], TIMEOUT), IllegalStateException.class, "closed");
        pair.client().close();
    }

    @Test
    void closingTheGroupDeliversALargeMessageThatNobodyHasAskedFor() throws Exception {
        EndpointPair pair = EndpointPair.open(
                testbed, EndpointPair.options().receiveBacklog(0).linger(TIMEOUT));
        pair.client().send(randomBytes(3 << 20), TIMEOUT);
        pair.client().group().close();
        assertThat(take(pair.server().receive(TIMEOUT))).isEqualTo(randomBytes(3 << 20));
    }

    @Test
    void twoStalledSidesThatCloseAtOnceBothFinish() throws Exception {
        EndpointPair pair = EndpointPair.open(
                testbed, EndpointPair.options().receiveBacklog(0).linger(TIMEOUT));
        for (int number = 0; number < 40; number++) {
            pair.client().sendAsync(new byte[number % 2 * 9000]);
            pair.server().sendAsync(new byte[number % 2 * 9000]);
        }
        resultOf(CompletableFuture.allOf(
                pair.client().closeAsync(), pair.server().closeAsync()));
        assertThat(List.of(pair.clientPool().leasedBytes(), pair.serverPool().leasedBytes()))
                .containsOnly(0L);
    }

    @Test
    void aCloseThatRunsOutOfTimeSaysWhatWasLost() throws Exception {
        EndpointPair pair = EndpointPair.open(testbed, EndpointPair.options().receiveBacklog(0));
        int sent = pair.fill(8);
        CompletableFuture<Void> stuck = pair.client().sendAsync(new byte[8]);

        assertRefused(() -> pair.client().close(SHORT_WAIT), RdmaTimeoutException.class, "before", "had taken all");

        assertFails(stuck, RdmaTimeoutException.class);
        for (int number = 0; number < sent; number++) {
            assertThat(take(pair.server().receive(TIMEOUT))).isEqualTo(numbered(number, 8));
        }
        assertRefused(() -> pair.server().receive(TIMEOUT), ConnectionLostException.class, "peer left");
    }

    @Test
    void aFailureEndsEveryFutureWithItsCauseAndEveryBufferComesBack() throws Exception {
        EndpointPair pair = EndpointPair.open(
                testbed, EndpointPair.options().receiveBacklog(0).releaseIdleAfter(Duration.ZERO));
        List<Future<?>> pending = new ArrayList<>();
        for (int i = 0; i < 20; i++) {
            pending.add(pair.client().sendAsync(new byte[100_000]));
            pending.add(pair.client().receiveAsync());
        }
        pending.add(inBackground(() -> pair.client().receive(TIMEOUT)));
        eventually(() -> pair.server().counters().backlogBytes() > 0);

        pair.server().close(Duration.ZERO);

        pending.forEach(each -> assertFails(each, ConnectionLostException.class, "ended because the peer left"));
        assertFails(pair.client().sendAsync(new byte[1]), ConnectionLostException.class);
        eventually(() -> pair.clientPool().registeredBytes() + pair.serverPool().registeredBytes() == 0);
    }

    @Test
    void closeAndInterruptsEndEveryKindOfWait() throws Exception {
        EndpointPair pair = EndpointPair.open(
                testbed, EndpointPair.options().receiveBacklog(0).memoryBudget(4 << 20));
        EndpointListener listener = EndpointPair.listen(pair.client().group());
        pair.fill(8);
        List<Callable<?>> waits = List.of(
                () -> pair.client().receive(TIMEOUT),
                () -> listener.accept(TIMEOUT),
                () -> pair.clientPool().acquire(2 << 20, TIMEOUT),
                () -> {
                    pair.client().send(new byte[1], TIMEOUT);
                    return null;
                });
        LeasedBuffer inTheWay = pair.clientPool().acquire(4096);
        for (Callable<?> wait : waits) {
            Thread.currentThread().interrupt();
            assertThatThrownBy(wait::call).isInstanceOf(InterruptedException.class);
        }
        List<Future<?>> waiting =
                waits.stream().<Future<?>>map(Testbed::inBackground).toList();
        Thread.sleep(SHORT_WAIT.toMillis());

        pair.client().group().close();

        waiting.forEach(wait -> assertFails(wait, IllegalStateException.class, "closed"));
        assertRefused(() -> inTheWay.getByte(0), IllegalStateException.class, "closed");
    }

    @Test
    void anIdlePeerIsKeptAndASilentOneIsNoticed() throws Exception {
        Duration keepalive = Duration.ofMillis(Testbed.IN_LAB ? 1500 : 600);
        EndpointGroup group = EndpointPair.group(testbed, EndpointPair.options().keepalive(keepalive));
        EndpointPair idle = EndpointPair.join(group, EndpointPair.group(testbed, EndpointPair.options()));
        var mute = new RawPeer(testbed, EndpointPair.listen(group));

        assertRefused(() -> mute.endpoint.receive(TIMEOUT), ConnectionLostException.class, "silent for", "keepalive");

        Thread.sleep(keepalive.toMillis());
        idle.assertWorks();
    }

    @Test
    void aConnectThatFailsNamesItsCauseAndHoldsNothing() throws Exception {
        EndpointGroup group = EndpointPair.group(testbed, EndpointPair.options().releaseIdleAfter(Duration.ZERO));
        EndpointListener gone = EndpointPair.listen(group);
        gone.close();
        int tagged = Testbed.keepReachable(group.openTagged(new InetSocketAddress(Testbed.HOST, 0)))
                .port();

        assertRefused(
                () -> group.connect(Testbed.HOST, gone.port()), NobodyListeningException.class, "nobody is listening");
        assertRefused(
                () -> group.connect(Testbed.HOST, tagged),
                ConnectionRejectedException.class,
                "it is a tagged endpoint");
        assertRefused(() -> group.connect(Testbed.HOST, 0), IllegalArgumentException.class, "port 0");
        assertRefused(() -> gone.accept(TIMEOUT), IllegalStateException.class, "listener is closed");
        Listener neverAccepting = testbed.listener();
        EndpointGroup shortTimeout =
                EndpointPair.group(testbed, EndpointPair.options().connectTimeout(SHORT_WAIT));
        assertRefused(
                () -> shortTimeout.connect(Testbed.HOST, neverAccepting.port()),
                RdmaTimeoutException.class,
                "no answer");
        assertThat(group.connectAsync(neverAccepting.address()).cancel(false)).isTrue();
        eventually(() -> group.pool().registeredBytes() == 0);
    }
}
