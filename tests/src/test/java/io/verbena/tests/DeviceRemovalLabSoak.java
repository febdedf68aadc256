package io.verbena.tests;

import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.Listener;
import java.net.InetSocketAddress;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** It needs a guest of its own, since the device does not come back. */
class DeviceRemovalLabSoak {
    @RegisterExtension
    final Rig rig = new Rig();

    @Test
    void everyWaitEndsAndTheEmbeddedDeviceGoesOn() throws Exception {
        var load = new Load(rig);
        Listener listener = rig.listener();

        // Soft-RoCE works on until every context is closed, and librdmacm keeps its own. So its interface goes too.
        rig.own(Program.start("rdma link delete rxe0"));
        rig.own(Program.start("ip link delete rdma0"));

        load.assertEnds();
        listener.close();
        rig.closeAll();
        EndpointGroup group = Endpoints.group(rig, Endpoints.options());
        EndpointListener local = group.listen(new InetSocketAddress("127.0.0.1", 0));
        new Endpoints(group.connect(local.address()), local.accept(Rig.PATIENCE)).assertWorks();
    }
}
