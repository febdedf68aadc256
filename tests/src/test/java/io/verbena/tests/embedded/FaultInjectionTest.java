package io.verbena.tests.embedded;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.AddressHandle;
import io.verbena.Completion;
import io.verbena.CompletionStatus;
import io.verbena.Connection;
import io.verbena.ConnectionOptions;
import io.verbena.DeviceEvent;
import io.verbena.Faults;
import io.verbena.NoRdmaRouteException;
import io.verbena.Port;
import io.verbena.QueuePair;
import io.verbena.QueuePairAttributes;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import io.verbena.Transport;
import io.verbena.tests.support.Side;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

class FaultInjectionTest {
    private static final ConnectionOptions FEW_RETRIES =
            Testbed.options().retries(1).ackTimeout(Duration.ofMillis(1));

    @RegisterExtension
    final Testbed testbed = new Testbed();

    private Faults faults;

    @BeforeEach
    void open() throws IOException {
        faults = testbed.device().faults();
        testbed.own(faults::bringPortUp);
    }

    private static List<Integer> whatArrives(Side sender, Side receiver, int count) throws Exception {
        AddressHandle addressHandle = sender.handleFor(receiver);
        for (int number = 0; number < count; number++) {
            receiver.queuePair.postReceive(ReceiveRequest.empty());
            sender.perform(SendRequest.send().immediate(number).to(addressHandle));
        }
        return receiver.receives.poll(count).stream().map(Completion::immediate).toList();
    }

    @Test
    void datagramsAreDroppedByCountOrBySeed() throws Exception {
        Side sender = testbed.side(Transport.UNRELIABLE_DATAGRAM);
        Side receiver = testbed.side(Transport.UNRELIABLE_DATAGRAM);
        faults.dropDatagrams(sender.queuePair, 2);
        assertThat(whatArrives(sender, receiver, 4)).containsExactly(2, 3);

        faults.dropDatagrams(sender.queuePair, 0.25, 7);
        List<Integer> delivered = whatArrives(sender, receiver, 100);
        faults.dropDatagrams(sender.queuePair, 0.25, 7);

        assertThat(delivered).hasSizeBetween(60, 90).isEqualTo(whatArrives(sender, receiver, 100));
    }

    @ParameterizedTest
    @EnumSource(mode = EnumSource.Mode.EXCLUDE, names = "SUCCESS")
    void theNextRequestFailsWithAnyStatusAndReachesNobody(CompletionStatus status) throws Exception {
        Testbed.Pair pair = testbed.pair();
        Side client = pair.client();
        client.perform(client.write(pair.server().region, 0, 8));
        client.region.putLong(0, 1);

        faults.failNextRequest(client.queuePair, status);

        assertThat(client.attempt(client.write(pair.server().region, 0, 8)).status())
                .isEqualTo(status);
        assertThat(client.attempt(client.send(8)).status()).isEqualTo(CompletionStatus.FLUSHED);
        assertThat(pair.server().region.getLong(0)).isZero();
    }

    @Test
    void aFailedSendOnAnUnreliableTransportStopsOnlySendsAndCanBeRecoveredFrom() throws Exception {
        Side one = testbed.side(Transport.UNRELIABLE_DATAGRAM);
        Side other = testbed.side(Transport.UNRELIABLE_DATAGRAM);
        SendRequest datagram = one.send(8).to(one.handleFor(other));
        faults.failNextRequest(one.queuePair, CompletionStatus.LOCAL_PROTECTION_ERROR);

        assertThat(List.of(one.attempt(datagram).status(), one.attempt(datagram).status()))
                .containsExactly(CompletionStatus.LOCAL_PROTECTION_ERROR, CompletionStatus.FLUSHED);
        assertThat(one.queuePair.state()).isEqualTo(QueuePair.State.SEND_ERROR);
        assertThat(whatArrives(other, one, 1)).hasSize(1);

        one.queuePair.modify(QueuePair.State.READY_TO_SEND, QueuePairAttributes.none());
        assertThat(whatArrives(one, other, 1)).hasSize(1);
    }

    @Test
    void aCutTellsNobodyAndFailsRequestsFromBothEnds() throws Exception {
        Testbed.Pair pair = testbed.join(testbed.side(), testbed.side(), FEW_RETRIES);
        pair.client().receive(0, 0, 8);
        pair.server().perform(pair.server().write(pair.client().region, 0, 8));

        faults.cut(pair.client().queuePair);

        assertThat(pair.server().attempt(pair.server().send(8)).status()).isEqualTo(CompletionStatus.RETRY_EXCEEDED);
        Side.assertNoCompletion(pair.client().receives);
        assertThat(pair.client().connection.state()).isEqualTo(Connection.State.ESTABLISHED);
        assertThat(pair.client()
                        .attempt(pair.client().write(pair.server().region, 0, 8))
                        .status())
                .isEqualTo(CompletionStatus.RETRY_EXCEEDED);
    }

    @Test
    void whileThePortIsDownNothingMovesAndARequestWithEnoughRetriesOutlastsIt() throws Exception {
        Testbed.Events events = testbed.events();
        Testbed.Pair retrying =
                testbed.join(testbed.side(), testbed.side(), Testbed.options().ackTimeout(Duration.ZERO));
        Side givingUp =
                testbed.join(testbed.side(), testbed.side(), FEW_RETRIES).client();
        Side sender = testbed.side(Transport.UNRELIABLE_DATAGRAM);
        AddressHandle toItself = sender.handleFor(sender);
        sender.receive(0, 0, 8);
        retrying.server().receive(0, 0, 8);

        faults.takePortDown();

        assertThat(events.await(DeviceEvent.Type.PORT_DOWN).port()).hasValue(1);
        assertThat(testbed.device().port(1).state()).isEqualTo(Port.State.DOWN);
        Testbed.assertRefused(
                () -> testbed.resolve(Testbed.HOST, 1), NoRdmaRouteException.class, "is down", "bringPortUp");
        retrying.client().queuePair.postSend(retrying.client().send(8));
        sender.perform(sender.send(1).to(toItself));
        assertThat(givingUp.attempt(givingUp.send(8)).status()).isEqualTo(CompletionStatus.RETRY_EXCEEDED);
        Side.assertNoCompletion(retrying.server().receives);

        faults.bringPortUp();

        events.await(DeviceEvent.Type.PORT_UP);
        assertThat(retrying.server().received().length()).isEqualTo(8);
        sender.perform(sender.send(2).to(toItself));
        assertThat(sender.received().length()).isEqualTo(2);
    }

    @Test
    void mistakesAreNamed() throws Exception {
        var wrong = IllegalArgumentException.class;
        QueuePair connected = testbed.side().queuePair;

        Testbed.assertRefused(() -> faults.dropDatagrams(connected, 1), wrong, "Cut it instead");
        Testbed.assertRefused(() -> faults.dropDatagrams(connected, Double.NaN, 1), wrong, "Use 0 to 1");
        Testbed.assertRefused(
                () -> faults.cut(testbed.side(Transport.UNRELIABLE_DATAGRAM).queuePair), wrong, "no connection");
        Testbed.assertRefused(
                () -> faults.failNextRequest(connected, CompletionStatus.SUCCESS), wrong, "another status");
    }
}
