package io.verbena.tests.resources;

import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.EndpointOptions;
import io.verbena.Peer;
import io.verbena.TaggedEndpoint;
import io.verbena.tests.support.EndpointPair;
import io.verbena.tests.support.ResourceUsage;
import io.verbena.tests.support.Soak;
import io.verbena.tests.support.SocketKind;
import io.verbena.tests.support.Testbed;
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
    final Testbed testbed = new Testbed();

    private static void assertFlat(String layer, Callable<?> cycle) throws Exception {
        cycle.call();
        ResourceUsage before = ResourceUsage.settled();
        long cycles = Soak.sizeOr(20);
        for (long left = cycles; left > 0; left--) {
            cycle.call();
        }
        Soak.report("%d cycles of %s: from %s to %s", cycles, layer, before, before.awaitRelease());
    }

    @Test
    void verbs() throws Exception {
        assertFlat("verbs", () -> {
            Testbed.Pair pair = testbed.pair();
            pair.client().perform(pair.client().write(pair.server().region, 0, 8));
            testbed.closeAll();
            return null;
        });
    }

    @Test
    void endpointsInGroupsThatLast() throws Exception {
        EndpointOptions options = EndpointPair.options().linger(Testbed.TIMEOUT);
        EndpointGroup clients = EndpointPair.group(testbed, options);
        EndpointGroup servers = EndpointPair.group(testbed, options);
        // This open connection keeps the groups' queues and first slabs from being freed between cycles.
        EndpointPair.join(clients, servers).assertWorks();
        EndpointListener listener = EndpointPair.listen(servers);
        assertFlat("endpoints", () -> {
            try (Endpoint client = clients.connect(listener.address());
                    Endpoint server = listener.accept(Testbed.TIMEOUT)) {
                new EndpointPair(client, server).assertWorks();
            }
            return null;
        });
    }

    @Test
    void sockets() throws Exception {
        Selector selector = testbed.own(SocketKind.RDMA.provider().openSelector());
        assertFlat("sockets", () -> {
            var own = new Testbed();
            var pair = SocketKind.RDMA.channels(own);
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
            try (EndpointGroup group = EndpointGroup.open(EndpointPair.options());
                    TaggedEndpoint endpoint = group.openTagged(new InetSocketAddress(Testbed.HOST, 0))) {
                endpoint.send(endpoint.insert(endpoint.address()), 1, new byte[5000], Testbed.TIMEOUT);
                endpoint.receive(Peer.ANY, 1, TaggedEndpoint.EXACT_TAG, Testbed.TIMEOUT)
                        .close();
            }
            return null;
        });
    }
}
