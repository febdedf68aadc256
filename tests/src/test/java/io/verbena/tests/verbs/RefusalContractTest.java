package io.verbena.tests.verbs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.verbena.CompletionQueue;
import io.verbena.MemoryRegion;
import io.verbena.Opcode;
import io.verbena.PostSend;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import io.verbena.tests.support.Side;
import io.verbena.tests.support.Testbed;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Requests that Verbena turns down before they reach the device. */
class RefusalContractTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    @Test
    void aSendBeforeConnectingIsRefused() throws Exception {
        Side side = testbed.side();
        PostSend early = side.queuePair.prepareSend(side.send(8).signaled());

        assertThatThrownBy(early::execute)
                .isInstanceOf(IllegalStateException.class)
                .hasMessageContainingAll("not connected", "QueuePair.connect");

        testbed.join(side, testbed.side()).server().receive(0, 0, 8);
        assertThat(early.execute()).isOne();
        assertThat(side.sent().succeeded()).isTrue();
    }

    @Test
    void aListWithABadRequestPostsNothing() throws Exception {
        Testbed.Pair pair = testbed.pair();
        Side client = pair.client();
        SendRequest good = client.write(pair.server().region, 0, 8).signaled();
        SendRequest tooManySegments = good;
        for (int i = 0; i < client.queuePair.sendSegments(); i++) {
            tooManySegments = tooManySegments.and(client.region, 0, 1);
        }
        int tooLong = client.queuePair.inlineSize() + 1;
        Map<String, SendRequest> bad = Map.of(
                "request 20 has " + (client.queuePair.sendSegments() + 1) + " segments",
                tooManySegments,
                "request 20 has " + tooLong + " inline bytes",
                client.send(tooLong).inline(),
                "request 20 is neither",
                client.read(pair.server().region, 0, 8).inline(),
                "request 20 uses a region of another protection domain",
                pair.server().send(8),
                "request 20 would write to a region without LOCAL_WRITE",
                SendRequest.read(client.allocate(8), 0, 8, 0, 0));

        bad.forEach((cause, request) -> {
            List<SendRequest> list = new ArrayList<>(Collections.nCopies(20, good));
            list.add(request);
            assertThatThrownBy(() -> client.queuePair.prepareSend(list))
                    .isInstanceOf(IllegalArgumentException.class)
                    .hasMessageContaining(cause);
            assertThatThrownBy(() -> client.queuePair.postSend(list.toArray(SendRequest[]::new)))
                    .isInstanceOf(IllegalArgumentException.class)
                    .hasMessageContaining(cause);
        });

        Side.assertNoCompletion(client.sends);
        assertThat(client.attempt(good).succeeded()).isTrue();
    }

    @Test
    void aChangeThatSpoilsARequestIsCaughtAtTheNextPost() throws Exception {
        Testbed.Pair pair = testbed.pair();
        Side client = pair.client();
        MemoryRegion unwritable = client.allocate(4096);
        MemoryRegion target = pair.server().region;
        Map<String, Consumer<PostSend.Request>> changes = Map.of(
                "inline bytes", request -> request.inline(true).length(4096),
                "without LOCAL_WRITE", request -> request.opcode(Opcode.READ),
                "another protection domain", request -> request.range(target, 0, 8));

        for (var change : changes.entrySet()) {
            PostSend post = client.queuePair.prepareSend(
                    SendRequest.write(unwritable, 0, 8, target.address(), target.remoteKey())
                            .signaled());
            post.execute();
            client.sent();
            change.getValue().accept(post.request(0));
            assertThatThrownBy(post::execute)
                    .isInstanceOf(IllegalArgumentException.class)
                    .hasMessageContaining(change.getKey());
        }
    }

    @Test
    void receivesAreCheckedToo() throws Exception {
        Side side = testbed.side();
        List<ReceiveRequest> tooMany = Collections.nCopies(side.queuePair.receiveDepth() + 1, ReceiveRequest.empty());

        assertThatThrownBy(() -> side.queuePair.postReceive(ReceiveRequest.into(side.allocate(8), 0, 8)))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("without LOCAL_WRITE");
        assertThatThrownBy(() -> side.queuePair.prepareReceive(tooMany))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("takes 1 to " + side.queuePair.receiveDepth());
        assertThatThrownBy(side.queuePair::postReceive)
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("has 0 requests");
    }

    @Test
    void whatWasNotPreparedCannotBeChanged() throws Exception {
        Side side = testbed.side();
        PostSend post = side.queuePair.prepareSend(SendRequest.send());

        assertThatThrownBy(() -> post.request(1))
                .isInstanceOf(IndexOutOfBoundsException.class)
                .hasMessageContaining("request 1: 1 were prepared");
        assertThatThrownBy(() -> post.request(0).length(1))
                .isInstanceOf(IndexOutOfBoundsException.class)
                .hasMessageContaining("segment 0: 0 were prepared");
        assertThatThrownBy(() -> post.request(0).opcode(Opcode.READ).immediate(1))
                .hasMessageContaining("only plain sends and writes");
    }

    @ParameterizedTest
    @ValueSource(ints = {-1, 0, Integer.MAX_VALUE})
    void aPollOfAnImpossibleSizeIsRefused(int most) throws Exception {
        CompletionQueue queue = testbed.side().sends;

        assertThatThrownBy(() -> queue.preparePoll(most))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("1 to 65536");
        assertThatThrownBy(() -> queue.poll(most))
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContaining("1 to 65536");
    }
}
