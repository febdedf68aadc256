package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.verbena.CompletionChannel;
import io.verbena.Connection;
import io.verbena.Device;
import io.verbena.Listener;
import io.verbena.NoRdmaRouteException;
import io.verbena.NobodyListeningException;
import io.verbena.QueuePairOptions;
import io.verbena.RdmaTimeoutException;
import java.net.InetSocketAddress;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Which device an address goes to, on a host that has both kinds. */
class RoutingLabTest {
    @RegisterExtension
    final Rig rig = new Rig();

    private Connection startCall(String host, int port) throws Exception {
        Connection client = rig.resolve(host, port);
        client.startConnect(new Side(rig, client.device(), QueuePairOptions.defaults(), null).queuePair, Rig.options());
        return client;
    }

    @Test
    void oneWildcardPortServesEveryDevice() throws Exception {
        Listener listener = rig.own(Listener.bind(0));
        var expected =
                Map.of(Rig.HOST, "rxe0", "127.0.0.1", Device.EMBEDDED, Rig.labSetting("PLAIN_ADDR"), Device.EMBEDDED);

        for (var route : expected.entrySet()) {
            assertThat(startCall(route.getKey(), listener.port()).device().name())
                    .isEqualTo(route.getValue());
            assertThat(rig.own(listener.awaitRequest(Rig.PATIENCE)).device().name())
                    .isEqualTo(route.getValue());
        }
    }

    @Test
    void aNamedDeviceOverridesTheAddress() throws Exception {
        Device embedded = rig.own(Device.open(Device.EMBEDDED));
        Listener listener = rig.own(Listener.bind(new InetSocketAddress(0), embedded));
        Connection overRdma = startCall(Rig.HOST, listener.port());
        overRdma.awaitDisconnect(Rig.PATIENCE);

        assertThat(overRdma.failure()).containsInstanceOf(NobodyListeningException.class);
        assertThat(rig.own(Connection.resolve(new InetSocketAddress(Rig.HOST, 1), embedded, Rig.PATIENCE))
                        .device()
                        .name())
                .isEqualTo(Device.EMBEDDED);
    }

    @Test
    void loopbackOnAnRdmaDeviceIsRefusedAtOnce() throws Exception {
        var loopback = new InetSocketAddress("127.0.0.1", 7174);
        Device device = rig.device();

        assertThatThrownBy(() -> Connection.resolve(loopback, device, Rig.PATIENCE))
                .isInstanceOf(NoRdmaRouteException.class)
                .hasMessageContainingAll("loopback addresses do not reach rxe0", Rig.HOST + "/24");
        assertThatThrownBy(() -> Listener.bind(loopback, device)).isInstanceOf(NoRdmaRouteException.class);
    }

    @Test
    void aSilentNeighbourFailsByItselfOrAtTheDeadline() {
        var absent = new InetSocketAddress(Rig.HOST + "9", 7174);

        assertThatThrownBy(() -> Connection.resolve(absent, Rig.MOMENT)).isInstanceOf(RdmaTimeoutException.class);
        assertThatThrownBy(() -> Connection.resolve(absent, Rig.PATIENCE))
                .isInstanceOf(NoRdmaRouteException.class)
                .hasMessageContaining("that the host is up");
    }

    @Test
    void perfFindsANamedDevicesOwnAddress() throws Exception {
        assertThat(Program.run(0, "verbena perf send-bw --local --device rxe0 --size 8 --iters 100 --json"))
                .contains("\"device\":\"rxe0\",\"iterations\":100,");
    }

    @Test
    void objectsOfTwoDevicesDoNotMix() throws Exception {
        Side rdma = rig.side();
        Side embedded = new Side(rig, rig.own(Device.open(Device.EMBEDDED)), QueuePairOptions.defaults(), null);
        CompletionChannel channel = rig.own(embedded.device.createCompletionChannel());

        assertThatThrownBy(() -> rdma.domain.createQueuePair(embedded.sends))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("belongs to embedded");
        assertThatThrownBy(() -> rdma.device.createCompletionQueue(1, channel))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("belongs to embedded");
        assertThatThrownBy(() -> rig.resolve(Rig.HOST, 1).connect(embedded.queuePair))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("connection's device()");
    }
}
