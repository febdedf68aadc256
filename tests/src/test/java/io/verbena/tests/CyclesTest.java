package io.verbena.tests;

import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.EndpointOptions;
import io.verbena.Peer;
import io.verbena.TaggedEndpoint;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.util.concurrent.Callable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Connecting and closing leaves nothing behind. The soak also runs this in the lab. */
class CyclesTest {
    @RegisterExtension
    final Rig rig = new Rig();

    private static void assertFlat(String layer, Callable<?> cycle) throws Exception {
        cycle.call();
        Usage before = Usage.settled();
        long cycles = Soak.sizeOr(20);
        for (long left = cycles; left > 0; left--) {
            cycle.call();
        }
        Soak.report("%d cycles of %s: from %s to %s", cycles, layer, before, before.awaitReturn());
    }

    @Test
    void verbs() throws Exception {
        assertFlat("verbs", () -> {
            Rig.Pair pair = rig.pair();
            pair.client().perform(pair.client().write(pair.server().region, 0, 8));
            rig.closeAll();
            return null;
        });
    }

    @Test
    void endpointsInGroupsThatLast() throws Exception {
        EndpointOptions options = Endpoints.options().linger(Rig.PATIENCE);
        EndpointGroup clients = Endpoints.group(rig, options);
        EndpointGroup servers = Endpoints.group(rig, options);
        // It holds the groups' queues and first slabs in place.
        Endpoints.join(clients, servers).assertWorks();
        EndpointListener listener = Endpoints.listen(servers);
        assertFlat("endpoints", () -> {
            try (Endpoint client = clients.connect(listener.address());
                    Endpoint server = listener.accept(Rig.PATIENCE)) {
                new Endpoints(client, server).assertWorks();
            }
            return null;
        });
    }

    @Test
    void sockets() throws Exception {
        Selector selector = rig.own(Sockets.RDMA.provider().openSelector());
        assertFlat("sockets", () -> {
            var own = new Rig();
            var pair = Sockets.RDMA.channels(own);
            pair.server().configureBlocking(false).register(selector, SelectionKey.OP_READ);
            pair.client().write(ByteBuffer.allocate(1));
            selector.select();
            own.closeAll();
            return selector.selectNow();
        });
    }

    @Test
    void wholeGroups() throws Exception {
        assertFlat("groups", () -> {
            try (EndpointGroup group = EndpointGroup.open(Endpoints.options());
                    TaggedEndpoint endpoint = group.openTagged(new InetSocketAddress(Rig.HOST, 0))) {
                endpoint.send(endpoint.insert(endpoint.address()), 1, new byte[5000], Rig.PATIENCE);
                endpoint.receive(Peer.ANY, 1, TaggedEndpoint.EXACT_TAG, Rig.PATIENCE)
                        .close();
            }
            return null;
        });
    }
}
