package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.verbena.AddressHandle;
import io.verbena.Connection;
import io.verbena.ConnectionRejectedException;
import io.verbena.Listener;
import io.verbena.NobodyListeningException;
import io.verbena.QueuePair;
import io.verbena.QueuePairOptions;
import io.verbena.RouteOptions;
import io.verbena.Transport;
import java.io.IOException;
import java.net.InetSocketAddress;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

class DatagramServiceContractTest {
    private static final RouteOptions SERVICE =
            RouteOptions.defaults().datagramService().timeout(Rig.PATIENCE);

    @RegisterExtension
    final Rig rig = new Rig();

    private Listener listen() throws IOException {
        return rig.own(Listener.bind(new InetSocketAddress(Rig.HOST, 0), SERVICE));
    }

    private Connection resolve(int port) throws Exception {
        return rig.own(Connection.resolve(new InetSocketAddress(Rig.HOST, port), SERVICE.typeOfService(0x20)));
    }

    @Test
    void oneQueuePairAnswersManyLookupsAndOutlastsThem() throws Exception {
        Listener listener = listen();
        Side server = rig.side(Transport.UNRELIABLE_DATAGRAM);
        for (int round = 0; round < 2; round++) {
            Side client = rig.side(Transport.UNRELIABLE_DATAGRAM);
            Connection lookup = resolve(listener.port());
            lookup.startConnect(client.queuePair, Rig.options().privateData(Rig.randomBytes(180)));
            try (Connection question = listener.awaitRequest(Rig.PATIENCE)) {
                assertThat(question.privateData()).isEqualTo(Rig.randomBytes(180));
                question.accept(server.queuePair, Rig.options().privateData(Rig.randomBytes(136)));
            }
            Rig.eventually(() -> lookup.state() == Connection.State.ESTABLISHED);
            assertThat(lookup.privateData()).isEqualTo(Rig.randomBytes(136));
            AddressHandle service = rig.own(client.queuePair.createAddressHandle(lookup));
            lookup.close();

            assertThat(service.route().trafficClass()).isEqualTo(0x20);
            server.receive(0, 0, 8);
            client.perform(client.send(8).to(service));
            assertThat(server.received().sourceQueuePairNumber()).isEqualTo(client.queuePair.number());
        }
    }

    @Test
    void itsPortsAreSeparateFromThoseOfConnections() throws Exception {
        Connection lookup = resolve(rig.listener().port());

        assertThatThrownBy(() -> lookup.connect(rig.side(Transport.UNRELIABLE_DATAGRAM).queuePair, Rig.options()))
                .isInstanceOf(NobodyListeningException.class);
    }

    @Test
    void aRejectionReachesTheClient() throws Exception {
        Listener listener = listen();
        Connection lookup = resolve(listener.port());
        lookup.startConnect(rig.side(Transport.UNRELIABLE_DATAGRAM).queuePair, Rig.options());

        rig.own(listener.awaitRequest(Rig.PATIENCE)).reject(new byte[] {7});

        lookup.awaitDisconnect(Rig.PATIENCE);
        assertThat(((ConnectionRejectedException) lookup.failure().orElseThrow()).privateData())
                .startsWith(7, 0);
    }

    @Test
    void theWrongKindOfQueuePairIsRefused() throws Exception {
        var wrong = IllegalArgumentException.class;
        QueuePair datagrams = rig.side(Transport.UNRELIABLE_DATAGRAM).queuePair;
        QueuePair keyed = rig.side(QueuePairOptions.defaults()
                        .transport(Transport.UNRELIABLE_DATAGRAM)
                        .queueKey(1))
                .queuePair;

        Rig.assertRefused(() -> resolve(1).connect(rig.side().queuePair), wrong, "needs a datagram queue pair");
        Rig.assertRefused(() -> resolve(1).connect(keyed), wrong, "default queue key");
        Rig.assertRefused(
                () -> resolve(1).connect(datagrams, Rig.options().privateData(new byte[181])), wrong, "limit is 180");
        Rig.assertRefused(() -> rig.resolve(Rig.HOST, 1).connect(datagrams), wrong, "datagramService");
        Rig.assertRefused(
                () -> rig.resolve(Rig.HOST, 1).connect(rig.side(Transport.UNRELIABLE_CONNECTED).queuePair),
                wrong,
                "QueuePair.connect");
        Rig.assertRefused(
                () -> datagrams.createAddressHandle(resolve(1)), IllegalStateException.class, "has not found");
    }
}
