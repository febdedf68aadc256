package io.verbena.tests.verbs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.verbena.Device;
import io.verbena.Gid;
import io.verbena.GidEntry;
import io.verbena.NoRdmaRouteException;
import io.verbena.Port;
import io.verbena.Provider;
import io.verbena.QueuePair;
import io.verbena.QueuePairOptions;
import io.verbena.RdmaUnavailableException;
import io.verbena.Verbena;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.net.InetAddress;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class DeviceContractTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    @Test
    void theDeviceIsListedAndIsTheDefault() throws IOException {
        assertThat(Device.names()).startsWith(Testbed.DEVICE).endsWith(Device.EMBEDDED);
        assertThat(testbed.device().provider()).isEqualTo(Testbed.IN_LAB ? Provider.IBVERBS : Provider.EMBEDDED);
        assertThat(testbed.own(Device.openDefault()).name()).isEqualTo(Testbed.DEVICE);
    }

    @Test
    void theDataPathIsTheOneThatThisRunMeansToTest() throws IOException {
        assertThat(Verbena.dataPath()).isEqualTo(System.getProperty("verbena.test.dataPath"));
    }

    @Test
    void itsPortIsActive() throws IOException {
        Port port = testbed.device().port(1);

        assertThat(port.state()).isEqualTo(Port.State.ACTIVE);
        assertThat(port.linkLayer()).isEqualTo(Testbed.IN_LAB ? Port.LinkLayer.ETHERNET : Port.LinkLayer.SHARED_MEMORY);
        assertThat(port.activeMtu()).isEqualTo(Testbed.IN_LAB ? 1024 : 4096);
        assertThat(port.maxMessageSize()).isEqualTo(1L << 31);
    }

    @ParameterizedTest
    @ValueSource(ints = {-1, 0, 2, 257})
    void aPortThatItLacksIsRefused(int number) throws IOException {
        Device device = testbed.device();

        assertThatThrownBy(() -> device.port(number))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("allows 1 to 1");
    }

    @Test
    void anUnknownNameGetsTheNamesThatWork() {
        assertThatThrownBy(() -> Device.open("mlx9_9"))
                .isInstanceOf(RdmaUnavailableException.class)
                .hasMessageContainingAll("mlx9_9", Testbed.DEVICE);
    }

    @Test
    void aQueuePairGetsAtLeastWhatItAsksFor() throws IOException {
        var options = QueuePairOptions.defaults()
                .sendDepth(10)
                .receiveDepth(20)
                .sendSegments(3)
                .receiveSegments(2)
                .inlineSize(100);
        QueuePair queuePair = testbed.side(options).queuePair;

        assertThat(queuePair.sendDepth()).isGreaterThanOrEqualTo(10);
        assertThat(queuePair.receiveDepth()).isGreaterThanOrEqualTo(20);
        assertThat(queuePair.sendSegments()).isGreaterThanOrEqualTo(3);
        assertThat(queuePair.receiveSegments()).isGreaterThanOrEqualTo(2);
        assertThat(queuePair.inlineSize()).isGreaterThanOrEqualTo(100);
        assertThat(queuePair.state()).isEqualTo(QueuePair.State.INITIALIZED);
    }

    @Test
    void sizesPastTheLimitsAreRefused() throws IOException {
        Device device = testbed.device();
        var defaults = QueuePairOptions.defaults();
        for (var options : List.of(
                defaults.sendDepth(device.maxQueueDepth() + 1),
                defaults.receiveDepth(Integer.MAX_VALUE),
                defaults.sendSegments(device.maxSegments() + 1),
                defaults.receiveSegments(1000),
                defaults.inlineSize(1 << 20))) {
            assertThatThrownBy(() -> testbed.side(options))
                    .isInstanceOf(IllegalArgumentException.class)
                    .hasMessageStartingWith("Cannot create a queue pair");
        }
        for (int capacity : new int[] {-1, 0, device.maxCompletionQueueCapacity() + 1}) {
            assertThatThrownBy(() -> device.createCompletionQueue(capacity))
                    .isInstanceOf(IllegalArgumentException.class)
                    .hasMessageContaining("allows 1 to " + device.maxCompletionQueueCapacity());
        }
    }

    @Test
    void itsPortKnowsItsGidsItsInterfaceAndItsAddresses() throws IOException {
        Device device = testbed.device();
        Port port = device.port(1);

        assertThat(port.interfaceNames()).containsExactly(Testbed.IN_LAB ? "rdma0" : "lo");
        assertThat(port.addresses()).startsWith(InetAddress.getByName(Testbed.HOST));
        assertThat(port.partitionKeys()).containsExactly(0xffff);
        assertThat(port.physicalState()).isEqualTo(Port.PhysicalState.LINK_UP);
        assertThat(port.guid()).isEqualTo(device.guid()).isNotZero();
        assertThat(port.gids())
                .extracting(GidEntry::type)
                .containsOnly(Testbed.IN_LAB ? GidEntry.Type.ROCE_V2 : GidEntry.Type.INFINIBAND);
        assertThat(testbed.side().queuePair.address().gid())
                .isEqualTo(
                        Testbed.IN_LAB
                                ? Gid.parse(Testbed.HOST)
                                : port.gids().get(0).gid());
    }

    @Test
    void anEmptyGidIndexGetsTheOnesThatAreNot() throws IOException {
        QueuePair queuePair = testbed.side(QueuePairOptions.defaults().gidIndex(9)).queuePair;

        Testbed.assertRefused(queuePair::address, NoRdmaRouteException.class, "GID index 9 is empty", "index 0 is ");
    }

    @Test
    void twoObjectsForOneDeviceAreEqual() throws Exception {
        Device one = testbed.own(Device.open(Testbed.DEVICE));

        assertThat(one).isEqualTo(testbed.device()).hasSameHashCodeAs(testbed.device());
        assertThat(one.equals(testbed.own(Device.open(Device.EMBEDDED)))).isEqualTo(!Testbed.IN_LAB);
    }
}
