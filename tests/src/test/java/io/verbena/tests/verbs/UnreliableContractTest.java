package io.verbena.tests.verbs;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.Completion;
import io.verbena.CompletionStatus;
import io.verbena.Opcode;
import io.verbena.PostSend;
import io.verbena.SendRequest;
import io.verbena.Transport;
import io.verbena.tests.support.Side;
import io.verbena.tests.support.Testbed;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

class UnreliableContractTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    private Side client;
    private Side server;

    @BeforeEach
    void connect() throws Exception {
        Testbed.Pair pair = testbed.byHand(Transport.UNRELIABLE_CONNECTED);
        client = pair.client();
        server = pair.server();
    }

    @Test
    void sendsAndWritesMoveTheirBytes() throws Exception {
        client.region.put(0, Testbed.randomBytes(3000));
        server.receive(1, 0, 3000);
        server.receive(2, 0, 0);

        client.perform(client.send(3000));
        client.perform(client.write(server.region, 4000, 3000).immediate(5));

        assertThat(List.of(server.received(), server.received()))
                .extracting(Completion::kind)
                .containsExactly(Completion.Kind.RECEIVE, Completion.Kind.RECEIVE_FOR_WRITE);
        assertThat(Testbed.read(server.region, 0, 3000))
                .isEqualTo(Testbed.read(server.region, 4000, 3000))
                .isEqualTo(Testbed.randomBytes(3000));
    }

    @Test
    void aMissingReceiveOrABadKeyLosesOnlyThatMessage() throws Exception {
        client.perform(client.send(1));
        client.perform(
                SendRequest.write(client.region, 0, 8, server.region.address(), server.region.remoteKey() ^ 0x55));
        Side.assertNoCompletion(server.receives);

        server.receive(0, 0, 8);
        client.perform(client.send(2));

        assertThat(server.received().length()).isEqualTo(2);
    }

    @Test
    void aReceiveThatIsTooSmallFailsOnlyTheReceiver() throws Exception {
        server.receive(0, 0, 7);

        client.perform(client.send(8));

        assertThat(server.receives.await(Testbed.TIMEOUT).status())
                .isEqualTo(
                        Testbed.IN_LAB ? CompletionStatus.LOCAL_OPERATION_ERROR : CompletionStatus.LOCAL_LENGTH_ERROR);
        assertThat(client.attempt(client.send(8)).succeeded()).isTrue();
    }

    @Test
    void sendsToAClosedPeerSucceed() throws Exception {
        server.queuePair.close();

        assertThat(List.of(client.attempt(client.send(8)), client.attempt(client.send(8))))
                .allMatch(Completion::succeeded);
    }

    @Test
    void readsAndAtomicsAreRefusedEvenByAChange() throws Exception {
        PostSend post =
                client.queuePair.prepareSend(client.write(server.region, 0, 8).signaled());
        post.execute();
        client.sent();

        post.request(0).opcode(Opcode.READ);
        Testbed.assertRefused(post::execute, IllegalArgumentException.class, "only reliable connections");
        post.request(0).fetchAndAdd(1);
        Testbed.assertRefused(post::execute, IllegalArgumentException.class, "only reliable connections");
    }
}
