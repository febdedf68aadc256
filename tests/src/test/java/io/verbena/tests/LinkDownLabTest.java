package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.DeviceEvent;
import io.verbena.NoRdmaRouteException;
import io.verbena.QueuePairAddress;
import java.util.List;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Runs last, since Soft-RoCE's connection manager does not answer again once its link has been down. */
@Order(Integer.MAX_VALUE)
class LinkDownLabTest {
    @RegisterExtension
    final Rig rig = new Rig();

    @Test
    void aLinkThatIsDownIsAnEventAndEachCallsError() throws Exception {
        Rig.Events events = rig.events();
        Side side = rig.side();
        QueuePairAddress peer = rig.side().queuePair.address();
        var load = new Load(rig);
        try {
            Program.run(0, "ip link set rdma0 down");

            load.assertEnds();

            assertThat(events.await(DeviceEvent.Type.PORT_DOWN).port()).hasValue(1);
            for (ThrowingCallable call : List.<ThrowingCallable>of(
                    side.queuePair::address,
                    () -> side.queuePair.connect(peer),
                    () -> rig.resolve(Rig.HOST, 1),
                    () -> rig.resolve(Rig.HOST + "9", 1))) {
                Rig.assertRefused(call, NoRdmaRouteException.class, "port 1 of rxe0 is down", "ip link set rdma0 up");
            }
            assertThat(InProcess.verbena(1, "doctor"))
                    .contains("FAIL  port 1:", "ip link set rdma0 up", "Failed: rxe0\n");
        } finally {
            Program.run(0, "ip link set rdma0 up");
        }
        assertThat(events.await(DeviceEvent.Type.PORT_UP).port()).hasValue(1);
    }
}
