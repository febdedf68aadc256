package io.verbena.tests;

import static io.verbena.tests.Endpoints.assertFails;
import static io.verbena.tests.Endpoints.take;
import static io.verbena.tests.RawPeer.CONTROL;
import static io.verbena.tests.RawPeer.LARGE;
import static io.verbena.tests.RawPeer.SMALL;
import static io.verbena.tests.RawPeer.frame;
import static io.verbena.tests.Rig.PATIENCE;
import static io.verbena.tests.Rig.assertRefused;
import static io.verbena.tests.Rig.eventually;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.verbena.ConnectionLostException;
import io.verbena.ConnectionRejectedException;
import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.Listener;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** A peer that breaks the endpoint protocol loses its own connection, and no other. */
class EndpointBadPeerContractTest {
    @RegisterExtension
    final Rig rig = new Rig();

    @Test
    void eachBadFrameEndsItsConnectionAlone() throws Exception {
        EndpointGroup group = Endpoints.group(rig, Endpoints.options().maxMessageSize(1 << 20));
        Endpoints bystanders = Endpoints.join(Endpoints.group(rig, Endpoints.options()), group);
        EndpointListener listener = Endpoints.listen(group);
        List<Map.Entry<ByteBuffer, String>> cases = List.of(
                Map.entry(ByteBuffer.allocate(15), "shorter than a header"),
                Map.entry(frame(9, 0), "unknown kind"),
                Map.entry(frame(SMALL, 0).put(1, (byte) 64), "unknown flags"),
                Map.entry(frame(LARGE, 23), "does not suit its kind"),
                Map.entry(frame(CONTROL, 32), "does not suit its kind"),
                Map.entry(frame(CONTROL, 4), "never offered"),
                Map.entry(frame(CONTROL, 0).putShort(4, (short) 9999), "more credits than"),
                Map.entry(frame(CONTROL, 0).putShort(6, (short) 9999), "more than its credits allow"),
                Map.entry(frame(LARGE, 24).putLong(24, (1 << 20) + 1), "outside the limit"),
                Map.entry(frame(LARGE, 24).putLong(24, -1), "outside the limit"),
                Map.entry(frame(LARGE, 24).putLong(16, 4096).putLong(24, 5000), "refused an access"),
                Map.entry(frame(SMALL, 2049), "ended because the peer"));
        for (var bad : cases) {
            var peer = new RawPeer(rig, listener);
            peer.send(frame(SMALL, 1).put(16, (byte) 7));
            peer.send(bad.getKey());

            assertThat(take(peer.endpoint.receive(PATIENCE))).containsExactly(7);
            assertRefused(() -> peer.endpoint.receive(PATIENCE), ConnectionLostException.class, bad.getValue());
            bystanders.assertWorks();
        }
    }

    @Test
    void aPeerThatIgnoresItsCreditsIsCutOff() throws Exception {
        var peer = new RawPeer(
                rig, Endpoints.listen(Endpoints.group(rig, Endpoints.options().receiveBacklog(0))));
        for (int i = 0; i < 5; i++) {
            peer.send(frame(SMALL, 0));
        }
        eventually(() -> peer.endpoint.counters().connections() == 0);
        for (int i = 0; i < 4; i++) {
            peer.endpoint.receive(PATIENCE).close();
        }
        assertRefused(
                () -> peer.endpoint.receive(PATIENCE), ConnectionLostException.class, "more than its credits allow");
    }

    @Test
    void aClientOfAnotherVersionIsToldOursAndTheListenerGoesOn() throws Exception {
        EndpointGroup group = Endpoints.group(rig, Endpoints.options());
        EndpointListener listener = Endpoints.listen(group);
        for (byte[] hello : List.of(RawPeer.hello(2), new byte[0])) {
            var rejection = catchThrowableOfType(
                    ConnectionRejectedException.class,
                    () -> rig.resolve(Rig.HOST, listener.port())
                            .connect(rig.side().queuePair, Rig.options().privateData(hello)));
            assertThat(rejection.privateData()).startsWith('V', 'R', 'B', 'E', 1);
        }
        assertThat(listener.tryAccept()).isNull();
        new Endpoints(group.connect(Rig.HOST, listener.port()), listener.accept(PATIENCE)).assertWorks();
    }

    @Test
    void aServerOfAnotherVersionOrKindIsNamed() throws Exception {
        EndpointGroup group = Endpoints.group(rig, Endpoints.options());
        Listener listener = rig.listener();
        Future<Endpoint> newer = group.connectAsync(listener.address());
        rig.own(listener.awaitRequest(PATIENCE)).reject(RawPeer.hello(2));
        assertFails(newer, ConnectionRejectedException.class, "version 2", "speaks 1");

        Future<Endpoint> stranger = group.connectAsync(listener.address());
        rig.own(listener.awaitRequest(PATIENCE)).startAccept(rig.side().queuePair, Rig.options());
        assertFails(stranger, ConnectionRejectedException.class, "not a Verbena endpoint");
    }
}
