package io.verbena.tests;

import static io.verbena.tests.Endpoints.assertFails;
import static io.verbena.tests.Endpoints.numbered;
import static io.verbena.tests.Endpoints.take;
import static io.verbena.tests.Rig.MOMENT;
import static io.verbena.tests.Rig.PATIENCE;
import static io.verbena.tests.Rig.assertRefused;
import static io.verbena.tests.Rig.eventually;
import static io.verbena.tests.Rig.inBackground;
import static io.verbena.tests.Rig.randomBytes;
import static io.verbena.tests.Rig.resultOf;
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
    final Rig rig = new Rig();

    @Test
    void closeDeliversWhatWasSentAndThenThePeerLearnsOfIt() throws Exception {
        Endpoints pair = Endpoints.open(rig, Endpoints.options().receiveBacklog(50_000));
        IntUnaryOperator sizeOf = number -> number % 10 == 9 ? 300_000 : 100;
        List<Future<?>> sends = IntStream.range(0, 100)
                .<Future<?>>mapToObj(number -> pair.client().sendAsync(numbered(number, sizeOf.applyAsInt(number))))
                .toList();
        Future<?> closing = inBackground(() -> {
            pair.client().close(PATIENCE);
            pair.client().group().close();
            return null;
        });
        for (int number = 0; number < 100; number++) {
            if (number == 99) {
                resultOf(closing);
            }
            assertThat(take(pair.server().receive(PATIENCE))).isEqualTo(numbered(number, sizeOf.applyAsInt(number)));
        }
        assertThat(sends).allMatch(send -> send.isDone() && !((CompletableFuture<?>) send).isCompletedExceptionally());
        assertRefused(() -> pair.server().receive(PATIENCE), PeerClosedException.class, "has closed");
        assertRefused(() -> pair.server().send(new byte[1], PATIENCE), PeerClosedException.class, "has closed");
        assertRefused(() -> pair.client().send(new byte[1], PATIENCE), IllegalStateException.class, "closed");
        pair.client().close();
    }

    @Test
    void closingTheGroupDeliversALargeMessageThatNobodyHasAskedFor() throws Exception {
        Endpoints pair =
                Endpoints.open(rig, Endpoints.options().receiveBacklog(0).linger(PATIENCE));
        pair.client().send(randomBytes(3 << 20), PATIENCE);
        pair.client().group().close();
        assertThat(take(pair.server().receive(PATIENCE))).isEqualTo(randomBytes(3 << 20));
    }

    @Test
    void twoStalledSidesThatCloseAtOnceBothFinish() throws Exception {
        Endpoints pair =
                Endpoints.open(rig, Endpoints.options().receiveBacklog(0).linger(PATIENCE));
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
        Endpoints pair = Endpoints.open(rig, Endpoints.options().receiveBacklog(0));
        int sent = pair.fill(8);
        CompletableFuture<Void> stuck = pair.client().sendAsync(new byte[8]);

        assertRefused(() -> pair.client().close(MOMENT), RdmaTimeoutException.class, "before", "had taken all");

        assertFails(stuck, RdmaTimeoutException.class);
        for (int number = 0; number < sent; number++) {
            assertThat(take(pair.server().receive(PATIENCE))).isEqualTo(numbered(number, 8));
        }
        assertRefused(() -> pair.server().receive(PATIENCE), ConnectionLostException.class, "peer left");
    }

    @Test
    void aFailureEndsEveryFutureWithItsCauseAndEveryBufferComesBack() throws Exception {
        Endpoints pair =
                Endpoints.open(rig, Endpoints.options().receiveBacklog(0).releaseIdleAfter(Duration.ZERO));
        List<Future<?>> pending = new ArrayList<>();
        for (int i = 0; i < 20; i++) {
            pending.add(pair.client().sendAsync(new byte[100_000]));
            pending.add(pair.client().receiveAsync());
        }
        pending.add(inBackground(() -> pair.client().receive(PATIENCE)));
        eventually(() -> pair.server().counters().backlogBytes() > 0);

        pair.server().close(Duration.ZERO);

        pending.forEach(each -> assertFails(each, ConnectionLostException.class, "ended because the peer left"));
        assertFails(pair.client().sendAsync(new byte[1]), ConnectionLostException.class);
        eventually(() -> pair.clientPool().registeredBytes() + pair.serverPool().registeredBytes() == 0);
    }

    @Test
    void closeAndInterruptsEndEveryKindOfWait() throws Exception {
        Endpoints pair =
                Endpoints.open(rig, Endpoints.options().receiveBacklog(0).memoryBudget(4 << 20));
        EndpointListener listener = Endpoints.listen(pair.client().group());
        pair.fill(8);
        List<Callable<?>> waits = List.of(
                () -> pair.client().receive(PATIENCE),
                () -> listener.accept(PATIENCE),
                () -> pair.clientPool().acquire(2 << 20, PATIENCE),
                () -> {
                    pair.client().send(new byte[1], PATIENCE);
                    return null;
                });
        LeasedBuffer inTheWay = pair.clientPool().acquire(4096);
        for (Callable<?> wait : waits) {
            Thread.currentThread().interrupt();
            assertThatThrownBy(wait::call).isInstanceOf(InterruptedException.class);
        }
        List<Future<?>> waiting =
                waits.stream().<Future<?>>map(Rig::inBackground).toList();
        Thread.sleep(MOMENT.toMillis());

        pair.client().group().close();

        waiting.forEach(wait -> assertFails(wait, IllegalStateException.class, "closed"));
        assertRefused(() -> inTheWay.getByte(0), IllegalStateException.class, "closed");
    }

    @Test
    void anIdlePeerIsKeptAndASilentOneIsNoticed() throws Exception {
        Duration keepalive = Duration.ofMillis(Rig.IN_LAB ? 1500 : 600);
        EndpointGroup group = Endpoints.group(rig, Endpoints.options().keepalive(keepalive));
        Endpoints idle = Endpoints.join(group, Endpoints.group(rig, Endpoints.options()));
        var mute = new RawPeer(rig, Endpoints.listen(group));

        assertRefused(() -> mute.endpoint.receive(PATIENCE), ConnectionLostException.class, "silent for", "keepalive");

        Thread.sleep(keepalive.toMillis());
        idle.assertWorks();
    }

    @Test
    void aConnectThatFailsNamesItsCauseAndHoldsNothing() throws Exception {
        EndpointGroup group = Endpoints.group(rig, Endpoints.options().releaseIdleAfter(Duration.ZERO));
        EndpointListener gone = Endpoints.listen(group);
        gone.close();
        int tagged =
                Rig.keep(group.openTagged(new InetSocketAddress(Rig.HOST, 0))).port();

        assertRefused(
                () -> group.connect(Rig.HOST, gone.port()), NobodyListeningException.class, "nobody is listening");
        assertRefused(
                () -> group.connect(Rig.HOST, tagged), ConnectionRejectedException.class, "it is a tagged endpoint");
        assertRefused(() -> group.connect(Rig.HOST, 0), IllegalArgumentException.class, "port 0");
        assertRefused(() -> gone.accept(PATIENCE), IllegalStateException.class, "listener is closed");
        Listener deaf = rig.listener();
        EndpointGroup hasty = Endpoints.group(rig, Endpoints.options().connectTimeout(MOMENT));
        assertRefused(() -> hasty.connect(Rig.HOST, deaf.port()), RdmaTimeoutException.class, "no answer");
        assertThat(group.connectAsync(deaf.address()).cancel(false)).isTrue();
        eventually(() -> group.pool().registeredBytes() == 0);
    }
}
