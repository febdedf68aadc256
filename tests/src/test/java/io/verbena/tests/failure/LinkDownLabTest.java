package io.verbena.tests.failure;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.DeviceEvent;
import io.verbena.NoRdmaRouteException;
import io.verbena.QueuePairAddress;
import io.verbena.tests.support.InProcess;
import io.verbena.tests.support.Program;
import io.verbena.tests.support.Side;
import io.verbena.tests.support.Testbed;
import java.util.List;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Runs last, since Soft-RoCE's connection manager does not answer again once its link has been down. */
@Order(Integer.MAX_VALUE)
class LinkDownLabTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    @Test
    void aLinkThatIsDownIsAnEventAndEachCallsError() throws Exception {
        Testbed.Events events = testbed.events();
        Side side = testbed.side();
        QueuePairAddress peer = testbed.side().queuePair.address();
        var load = new BackgroundTraffic(testbed);
        try {
            Program.run(0, "ip link set rdma0 down");

            load.assertEnds();

            assertThat(events.await(DeviceEvent.Type.PORT_DOWN).port()).hasValue(1);
            for (ThrowingCallable call : List.<ThrowingCallable>of(
                    side.queuePair::address,
                    () -> side.queuePair.connect(peer),
                    () -> testbed.resolve(Testbed.HOST, 1),
                    () -> testbed.resolve(Testbed.HOST + "9", 1))) {
                Testbed.assertRefused(
                        call, NoRdmaRouteException.class, "port 1 of rxe0 is down", "ip link set rdma0 up");
            }
            assertThat(InProcess.verbena(1, "doctor"))
                    .contains("FAIL  port 1:", "ip link set rdma0 up", "Failed: rxe0\n");
        } finally {
            Program.run(0, "ip link set rdma0 up");
        }
        assertThat(events.await(DeviceEvent.Type.PORT_UP).port()).hasValue(1);
    }
}
