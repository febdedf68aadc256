package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.verbena.AddressInUseException;
import io.verbena.Completion;
import io.verbena.CompletionStatus;
import io.verbena.Connection;
import io.verbena.ConnectionOptions;
import io.verbena.ConnectionRejectedException;
import io.verbena.Listener;
import io.verbena.NoRdmaRouteException;
import io.verbena.NobodyListeningException;
import io.verbena.QueuePair;
import io.verbena.RdmaTimeoutException;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ConnectionContractTest {
    @RegisterExtension
    final Rig rig = new Rig();

    /** Starts a blocking connect, and returns the client's connection when that ends. */
    private Future<Connection> call(String host, int port, ConnectionOptions options) throws Exception {
        Connection connection = rig.resolve(host, port);
        QueuePair queuePair = rig.side().queuePair;
        return Rig.inBackground(() -> {
            connection.connect(queuePair, options);
            return connection;
        });
    }

    private static Throwable failureOf(Future<?> call) {
        return catchThrowableOfType(ExecutionException.class, () -> Rig.resultOf(call))
                .getCause();
    }

    @Test
    void aWildcardListenerTakesBothAddressFamilies() throws Exception {
        Listener listener = rig.own(Listener.bind(0));

        for (String host : List.of(Rig.HOST, Rig.HOST6)) {
            Future<Connection> call = call(host, listener.port(), Rig.options());
            Connection server = rig.own(listener.awaitRequest(Rig.PATIENCE));
            server.accept(rig.side().queuePair, Rig.options());
            Connection client = Rig.resultOf(call);

            assertThat(client.remoteAddress())
                    .isEqualTo(server.localAddress())
                    .isEqualTo(new InetSocketAddress(host, listener.port()));
            assertThat(server.remoteAddress()).isEqualTo(client.localAddress());
            assertThat(List.of(client.device().name(), server.device().name())).containsOnly(Rig.DEVICE);
            assertThat(List.of(client.state(), server.state())).containsOnly(Connection.State.ESTABLISHED);
        }
    }

    @Test
    void privateDataCrossesBothWaysPaddedToItsLimit() throws Exception {
        Listener listener = rig.listener();
        Future<Connection> call = call(Rig.HOST, listener.port(), Rig.options().privateData(new byte[] {1, 2, 3}));
        Connection server = rig.own(listener.awaitRequest(Rig.PATIENCE));
        assertThat(server.privateData()).isEqualTo(Arrays.copyOf(new byte[] {1, 2, 3}, 56));

        server.accept(rig.side().queuePair, Rig.options().privateData(Rig.randomBytes(196)));

        assertThat(Rig.resultOf(call).privateData()).isEqualTo(Rig.randomBytes(196));
    }

    @Test
    void tooMuchPrivateDataIsRefusedAndTheConnectionCanStillBeMade() throws Exception {
        Listener listener = rig.listener();
        Connection client = rig.resolve(Rig.HOST, listener.port());
        QueuePair near = rig.side().queuePair;
        QueuePair far = rig.side().queuePair;

        assertThatThrownBy(() -> client.connect(near, Rig.options().privateData(new byte[57])))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("limit is 56");
        client.startConnect(near, Rig.options().privateData(new byte[56]));
        Connection server = rig.own(listener.awaitRequest(Rig.PATIENCE));
        assertThatThrownBy(() -> server.accept(far, Rig.options().privateData(new byte[197])))
                .hasMessageContaining("limit is 196");
        assertThatThrownBy(() -> server.reject(new byte[149])).hasMessageContaining("limit is 148");

        server.accept(far, Rig.options());
        assertThat(server.state()).isEqualTo(Connection.State.ESTABLISHED);
    }

    @Test
    void aRejectionCarriesItsPrivateData() throws Exception {
        Listener listener = rig.listener();
        Future<Connection> call = call(Rig.HOST, listener.port(), Rig.options());

        rig.own(listener.awaitRequest(Rig.PATIENCE)).reject(new byte[] {4, 2});

        assertThat(failureOf(call))
                .isInstanceOfSatisfying(
                        ConnectionRejectedException.class,
                        rejected ->
                                assertThat(rejected.privateData()).isEqualTo(Arrays.copyOf(new byte[] {4, 2}, 148)));
    }

    @Test
    void closingARequestUnansweredRejectsIt() throws Exception {
        Listener listener = rig.listener();
        Future<Connection> call = call(Rig.HOST, listener.port(), Rig.options());

        listener.awaitRequest(Rig.PATIENCE).close();

        assertThat(failureOf(call)).isInstanceOf(ConnectionRejectedException.class);
    }

    @Test
    void nobodyListeningIsSaidAndEarlyReceivesComeBack() throws Exception {
        Listener gone = rig.listener();
        gone.close();
        Side side = rig.side();
        side.receive(6, 0, 8);
        Connection connection = rig.resolve(Rig.HOST, gone.port());

        assertThatThrownBy(() -> connection.connect(side.queuePair, Rig.options()))
                .isInstanceOf(NobodyListeningException.class)
                .hasMessageContainingAll(Rig.HOST + ":" + gone.port(), "Start the server first");

        assertThat(connection.failure()).containsInstanceOf(NobodyListeningException.class);
        assertThat(side.receives.await(Rig.PATIENCE))
                .extracting(Completion::id, Completion::status)
                .containsExactly(6L, CompletionStatus.FLUSHED);
    }

    @Test
    void aListenerOnOneAddressDoesNotAnswerForAnother() throws Exception {
        // The kernel reports this as a rejection.
        Class<?> expected = Rig.IN_LAB ? ConnectionRejectedException.class : NobodyListeningException.class;

        assertThat(failureOf(call(Rig.HOST6, rig.listener().port(), Rig.options())))
                .isInstanceOf(expected);
    }

    @Test
    void aRequestThatIsNeverAnsweredTimesOut() throws Exception {
        Future<Connection> call =
                call(Rig.HOST, rig.listener().port(), Rig.options().timeout(Rig.MOMENT));

        assertThat(failureOf(call)).isInstanceOf(RdmaTimeoutException.class).hasMessageContaining("no answer in 100ms");
    }

    @Test
    void acceptingAClientThatHasGivenUpFails() throws Exception {
        Listener listener = rig.listener();
        Connection client = rig.resolve(Rig.HOST, listener.port());
        client.startConnect(rig.side().queuePair, Rig.options());
        Connection server = rig.own(listener.awaitRequest(Rig.PATIENCE));

        client.close();
        Thread.sleep(Rig.MOMENT.toMillis());

        assertThatThrownBy(() -> server.accept(rig.side().queuePair, Rig.options()))
                .isInstanceOf(ConnectionRejectedException.class)
                .hasMessageContaining("gave up");
    }

    @Test
    void earlyReceivesComeBackWhenAClientLeavesDuringTheAccept() throws Exception {
        Listener listener = rig.listener();
        for (int round = 0; round < (Rig.IN_LAB ? 5 : 300); round++) {
            Side server = rig.side();
            server.receive(0, 0, 8);
            Connection client = rig.resolve(Rig.HOST, listener.port());
            client.startConnect(rig.side().queuePair, Rig.options());
            Connection request = rig.own(listener.awaitRequest(Rig.PATIENCE));

            client.disconnect();
            Throwable tooLate = catchThrowable(
                    () -> request.startAccept(server.queuePair, Rig.options().timeout(Rig.MOMENT)));

            if (tooLate == null) {
                assertThat(server.receives.await(Rig.PATIENCE).status()).isEqualTo(CompletionStatus.FLUSHED);
            } else {
                assertThat(tooLate).isInstanceOf(ConnectionRejectedException.class);
                assertThat(server.queuePair.state()).isEqualTo(QueuePair.State.INITIALIZED);
            }
        }
    }

    @Test
    void aTakenPortIsRefusedUntilItsListenerCloses() throws Exception {
        Listener first = rig.listener();

        assertThatThrownBy(() -> Listener.bind(first.address()))
                .isInstanceOf(AddressInUseException.class)
                .hasMessageContaining("port 0");
        assertThatThrownBy(() -> Listener.bind(first.port())).isInstanceOf(AddressInUseException.class);

        first.close();
        assertThat(rig.own(Listener.bind(first.port())).port()).isEqualTo(first.port());
    }

    @Test
    void anAddressWithNoRouteGetsTheOnesThatWork() {
        // Reserved for documentation. No packet is sent: the routing table already says no.
        var nowhere = new InetSocketAddress("203.0.113.9", 7174);
        String works = Rig.IN_LAB ? Rig.HOST + "/24 on rxe0" : "localhost";

        assertThatThrownBy(() -> Connection.resolve(nowhere, Rig.PATIENCE))
                .isInstanceOf(NoRdmaRouteException.class)
                .hasMessageContainingAll("203.0.113.9", works);
        assertThatThrownBy(() -> Listener.bind(nowhere))
                .isInstanceOf(NoRdmaRouteException.class)
                .hasMessageContaining(works);
    }

    @Test
    void hostNamesAreLookedUp() throws Exception {
        assertThat(rig.own(Connection.resolve("localhost", 1))
                        .remoteAddress()
                        .getAddress()
                        .isLoopbackAddress())
                .isTrue();
        assertThatThrownBy(() -> Connection.resolve("no-such-host.invalid", 1))
                .isInstanceOf(NoRdmaRouteException.class)
                .hasMessageContaining("has no address");
        assertThatThrownBy(() -> Connection.resolve(Rig.HOST, 0))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("port 0");
    }

    @Test
    void receivesPostedBeforeTheHandshakeTakeTheFirstMessages() throws Exception {
        Side client = rig.side();
        Side server = rig.side();
        client.receive(1, 0, 8);
        server.receive(2, 0, 8);
        rig.join(client, server, Rig.options().receiverRetries(0));

        server.perform(server.send(8));
        client.perform(client.send(8));

        assertThat(List.of(client.received().id(), server.received().id())).containsExactly(1L, 2L);
    }

    /** rdma_cm's own timer would make each of the six repeats 655 ms late, long enough to meet the receive. */
    @Test
    void aMissingReceiveIsRetriedOnAShortTimerInBothDirections() throws Exception {
        for (boolean clientSends : new boolean[] {true, false}) {
            Rig.Pair pair = rig.join(rig.side(), rig.side(), Rig.options().receiverRetries(6));
            Side sender = clientSends ? pair.client() : pair.server();
            sender.queuePair.postSend(sender.send(8).signaled());

            assertThat(sender.sends.await(Duration.ofSeconds(3)).status())
                    .isEqualTo(CompletionStatus.RECEIVER_NOT_READY);
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"disconnect", "close", "close the queue pair"})
    void whenOneSideLeavesTheOtherIsFlushedWithNoCallOfItsOwn(String how) throws Exception {
        Rig.Pair pair = rig.pair();
        Side server = pair.server();
        server.receive(1, 0, 8);
        server.receive(2, 0, 8);
        pair.client().perform(pair.client().send(8));

        switch (how) {
            case "disconnect" -> pair.client().connection.disconnect();
            case "close" -> pair.client().connection.close();
            default -> pair.client().queuePair.close();
        }

        assertThat(server.received().id()).isEqualTo(1);
        assertThat(server.receives.await(Rig.PATIENCE).status()).isEqualTo(CompletionStatus.FLUSHED);
        server.connection.awaitDisconnect(Rig.PATIENCE);
        assertThat(server.connection.state()).isEqualTo(Connection.State.DISCONNECTED);
        assertThat(server.queuePair.state()).isEqualTo(QueuePair.State.ERROR);
    }

    @Test
    void requestsPostedAfterADisconnectAreFlushed() throws Exception {
        Side client = rig.pair().client();
        client.connection.disconnect();
        client.connection.disconnect();

        client.receive(1, 0, 8);
        assertThat(client.receives.await(Rig.PATIENCE).status()).isEqualTo(CompletionStatus.FLUSHED);
        assertThat(client.attempt(client.send(8)).status()).isEqualTo(CompletionStatus.FLUSHED);
        assertThat(client.connection.state()).isEqualTo(Connection.State.DISCONNECTED);
    }

    @Test
    void aCallInTheWrongStateSaysWhatToDo() throws Exception {
        Side used = rig.pair().client();
        Connection resolved = rig.resolve(Rig.HOST, 1);
        QueuePair fresh = rig.side().queuePair;

        assertThatThrownBy(() -> resolved.accept(fresh))
                .isInstanceOf(IllegalStateException.class)
                .hasMessageContaining("Call connect");
        assertThatThrownBy(resolved::reject)
                .isInstanceOf(IllegalStateException.class)
                .hasMessageContaining("Call connect");
        assertThatThrownBy(() -> resolved.connect(used.queuePair))
                .isInstanceOf(IllegalStateException.class)
                .hasMessageContaining("Create a new one");
        assertThatThrownBy(() -> used.connection.connect(fresh))
                .isInstanceOf(IllegalStateException.class)
                .hasMessageContaining("only once");
    }
}
