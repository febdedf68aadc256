package io.verbena.tests.failure;

import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.Listener;
import io.verbena.tests.support.EndpointPair;
import io.verbena.tests.support.Program;
import io.verbena.tests.support.Testbed;
import java.net.InetSocketAddress;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Removes the device under traffic. It needs a virtual machine of its own, since the device does not come back. */
class DeviceRemovalLabSoak {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    @Test
    void everyWaitEndsAndTheEmbeddedDeviceGoesOn() throws Exception {
        var load = new BackgroundTraffic(testbed);
        Listener listener = testbed.listener();

        // Soft-RoCE works on until every context is closed, and librdmacm keeps its own. So its interface goes too.
        testbed.own(Program.start("rdma link delete rxe0"));
        testbed.own(Program.start("ip link delete rdma0"));

        load.assertEnds();
        listener.close();
        testbed.closeAll();
        EndpointGroup group = EndpointPair.group(testbed, EndpointPair.options());
        EndpointListener local = group.listen(new InetSocketAddress("127.0.0.1", 0));
        new EndpointPair(group.connect(local.address()), local.accept(Testbed.TIMEOUT)).assertWorks();
    }
}
