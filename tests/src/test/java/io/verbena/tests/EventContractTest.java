package io.verbena.tests;

import static io.verbena.ConnectionEvent.Type.DISCONNECTED;
import static io.verbena.ConnectionEvent.Type.ESTABLISHED;
import static io.verbena.ConnectionEvent.Type.FAILED;
import static io.verbena.ConnectionEvent.Type.REQUESTED;
import static io.verbena.ConnectionEvent.Type.RESOLVED;
import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.Connection;
import io.verbena.ConnectionEvent;
import io.verbena.EventChannel;
import io.verbena.Listener;
import io.verbena.RdmaTimeoutException;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

class EventContractTest {
    @RegisterExtension
    final Rig rig = new Rig();

    @Test
    void oneThreadDrivesBothSidesFromOneChannel() throws Exception {
        EventChannel events = rig.own(EventChannel.open());
        Listener listener = rig.own(events.listen(new InetSocketAddress(Rig.HOST, 0)));
        Connection client = rig.own(events.resolve(listener.address(), Rig.PATIENCE));
        Map<Boolean, List<ConnectionEvent.Type>> seenByClient =
                Map.of(true, new ArrayList<>(), false, new ArrayList<>());

        for (int count = 0; count < 6; count++) {
            ConnectionEvent event = events.poll(Rig.PATIENCE);
            Connection connection = event.connection();
            seenByClient.get(connection == client).add(event.type());
            assertThat(event.listener()).isEqualTo(Optional.of(listener).filter(any -> event.type() == REQUESTED));
            if (event.type() == RESOLVED) {
                connection.startConnect(rig.side().queuePair, Rig.options());
            } else if (event.type() == REQUESTED) {
                rig.own(connection).startAccept(rig.side().queuePair, Rig.options());
            } else if (event.type() == ESTABLISHED && connection != client) {
                connection.disconnect();
            }
        }

        assertThat(seenByClient.get(true)).containsExactly(RESOLVED, ESTABLISHED, DISCONNECTED);
        assertThat(seenByClient.get(false)).containsExactly(REQUESTED, ESTABLISHED, DISCONNECTED);
        assertThat(events.poll(Rig.MOMENT)).isNull();
    }

    @Test
    void aMissedDeadlineIsAnEvent() throws Exception {
        EventChannel events = rig.own(EventChannel.open());
        Connection client = rig.own(events.resolve(rig.listener().address(), rig.device(), Rig.PATIENCE));
        assertThat(events.poll(Rig.PATIENCE).type()).isEqualTo(RESOLVED);

        client.startConnect(rig.side().queuePair, Rig.options().timeout(Rig.MOMENT));

        assertThat(events.poll(Rig.PATIENCE).type()).isEqualTo(FAILED);
        assertThat(client.failure()).containsInstanceOf(RdmaTimeoutException.class);
    }

    @Test
    void aClosedConnectionHasNoMoreEvents() throws Exception {
        EventChannel events = rig.own(EventChannel.open());
        Connection client = events.resolve(rig.listener().address(), Rig.PATIENCE);
        Rig.eventually(() -> client.state() == Connection.State.RESOLVED);

        client.close();

        assertThat(events.poll(Rig.MOMENT)).isNull();
    }
}
