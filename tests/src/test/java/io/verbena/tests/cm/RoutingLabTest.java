package io.verbena.tests.cm;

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
import io.verbena.tests.support.Program;
import io.verbena.tests.support.Side;
import io.verbena.tests.support.Testbed;
import java.net.InetSocketAddress;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Which device an address goes to, on a host that has both kinds. */
class RoutingLabTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    private Connection startCall(String host, int port) throws Exception {
        Connection client = testbed.resolve(host, port);
        client.startConnect(
                new Side(testbed, client.device(), QueuePairOptions.defaults(), null).queuePair, Testbed.options());
        return client;
    }

    @Test
    void oneWildcardPortServesEveryDevice() throws Exception {
        Listener listener = testbed.own(Listener.bind(0));
        var expected = Map.of(
                Testbed.HOST, "rxe0", "127.0.0.1", Device.EMBEDDED, Testbed.labSetting("PLAIN_ADDR"), Device.EMBEDDED);

        for (var route : expected.entrySet()) {
            assertThat(startCall(route.getKey(), listener.port()).device().name())
                    .isEqualTo(route.getValue());
            assertThat(testbed.own(listener.awaitRequest(Testbed.TIMEOUT))
                            .device()
                            .name())
                    .isEqualTo(route.getValue());
        }
    }

    @Test
    void aNamedDeviceOverridesTheAddress() throws Exception {
        Device embedded = testbed.own(Device.open(Device.EMBEDDED));
        Listener listener = testbed.own(Listener.bind(new InetSocketAddress(0), embedded));
        Connection overRdma = startCall(Testbed.HOST, listener.port());
        overRdma.awaitDisconnect(Testbed.TIMEOUT);

        assertThat(overRdma.failure()).containsInstanceOf(NobodyListeningException.class);
        assertThat(testbed.own(Connection.resolve(new InetSocketAddress(Testbed.HOST, 1), embedded, Testbed.TIMEOUT))
                        .device()
                        .name())
                .isEqualTo(Device.EMBEDDED);
    }

    @Test
    void loopbackOnAnRdmaDeviceIsRefusedAtOnce() throws Exception {
        var loopback = new InetSocketAddress("127.0.0.1", 7174);
        Device device = testbed.device();

        assertThatThrownBy(() -> Connection.resolve(loopback, device, Testbed.TIMEOUT))
                .isInstanceOf(NoRdmaRouteException.class)
                .hasMessageContainingAll("loopback addresses do not reach rxe0", Testbed.HOST + "/24");
        assertThatThrownBy(() -> Listener.bind(loopback, device)).isInstanceOf(NoRdmaRouteException.class);
    }

    @Test
    void aSilentNeighbourFailsByItselfOrAtTheDeadline() {
        var absent = new InetSocketAddress(Testbed.HOST + "9", 7174);

        assertThatThrownBy(() -> Connection.resolve(absent, Testbed.SHORT_WAIT))
                .isInstanceOf(RdmaTimeoutException.class);
        assertThatThrownBy(() -> Connection.resolve(absent, Testbed.TIMEOUT))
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
        Side rdma = testbed.side();
        Side embedded = new Side(testbed, testbed.own(Device.open(Device.EMBEDDED)), QueuePairOptions.defaults(), null);
        CompletionChannel channel = testbed.own(embedded.device.createCompletionChannel());

        assertThatThrownBy(() -> rdma.domain.createQueuePair(embedded.sends))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("belongs to embedded");
        assertThatThrownBy(() -> rdma.device.createCompletionQueue(1, channel))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("belongs to embedded");
        assertThatThrownBy(() -> testbed.resolve(Testbed.HOST, 1).connect(embedded.queuePair))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("connection's device()");
    }
}
