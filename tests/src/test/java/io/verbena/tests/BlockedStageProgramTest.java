package io.verbena.tests;

import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.Listener;
import io.verbena.RdmaTimeoutException;
import io.verbena.TaggedEndpoint;
import java.net.InetSocketAddress;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Named to run once, since it takes seconds. */
class BlockedStageProgramTest {
    @RegisterExtension
    final Rig rig = new Rig();

    @Test
    void closeAndConnectGiveUpOnAGroupWhoseThreadIsBlocked() throws Exception {
        EndpointGroup group = Endpoints.group(rig, Endpoints.options().connectTimeout(Rig.MOMENT));
        TaggedEndpoint endpoint = group.openTagged(new InetSocketAddress(Rig.HOST, 0));
        EndpointListener listener = Endpoints.listen(group);
        var isBlocked = new CompletableFuture<Void>();
        var release = new CompletableFuture<Void>();
        listener.acceptAsync().whenComplete((none, closed) -> {
            isBlocked.complete(null);
            release.join();
        });
        listener.close();
        Rig.resultOf(isBlocked);
        try {
            Listener deaf = rig.listener();
            Future<?> connecting = Rig.inBackground(() -> group.connect(deaf.address()));
            Rig.assertRefused(endpoint::close, RdmaTimeoutException.class, "is held up", "executor");
            Endpoints.assertFails(connecting, RdmaTimeoutException.class, "is held up", "executor");
        } finally {
            release.complete(null);
        }
    }
}
