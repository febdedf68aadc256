package io.verbena.tests.endpoint;

import static io.verbena.TaggedEndpoint.ANY_TAG;
import static io.verbena.TaggedEndpoint.EXACT_TAG;
import static io.verbena.tests.support.EndpointPair.assertFails;
import static io.verbena.tests.support.EndpointPair.numbered;
import static io.verbena.tests.support.Testbed.SHORT_WAIT;
import static io.verbena.tests.support.Testbed.TIMEOUT;
import static io.verbena.tests.support.Testbed.assertRefused;
import static io.verbena.tests.support.Testbed.eventually;
import static io.verbena.tests.support.Testbed.resultOf;
import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.ConnectionRejectedException;
import io.verbena.EndpointOptions;
import io.verbena.LeasedBuffer;
import io.verbena.NobodyListeningException;
import io.verbena.Peer;
import io.verbena.PeerClosedException;
import io.verbena.RdmaTimeoutException;
import io.verbena.TaggedAddress;
import io.verbena.TaggedEndpoint;
import io.verbena.tests.support.EndpointPair;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Connectionless tagged messaging. */
class TaggedContractTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    private TaggedEndpoint open() throws IOException {
        return open(EndpointPair.options(), 0);
    }

    private TaggedEndpoint open(EndpointOptions options, int port) throws IOException {
        return Testbed.keepReachable(
                EndpointPair.group(testbed, options).openTagged(new InetSocketAddress(Testbed.HOST, port)));
    }

    private static int numberOf(LeasedBuffer message) {
        try (message) {
            return message.getInt(message.length() - 4);
        }
    }

    @Test
    void aReceiveTakesTheOldestMessageThatMatchesItsPeerTagAndMask() throws Exception {
        TaggedEndpoint receiver = open(EndpointPair.options().receiveBacklog(100_000), 0);
        TaggedEndpoint one = open();
        TaggedEndpoint other = open();
        Peer first = receiver.insert(Testbed.HOST, one.port());
        Peer second = receiver.insert(TaggedAddress.parse(" " + other.address() + "\r\n"));
        Peer fromOne = one.insert(TaggedAddress.fromBytes(receiver.address().toBytes()));
        long[] tags = {0x10, 0x21, 0x22, -1, 0x10};
        for (int number = 0; number < tags.length; number++) {
            one.send(fromOne, tags[number], numbered(number, number % 2 == 0 ? 8 : 500_000), TIMEOUT);
        }
        other.send(other.insert(Testbed.HOST, receiver.port()), 0x10, numbered(9, 8), TIMEOUT);

        assertThat(numberOf(receiver.receive(second, 0x10, EXACT_TAG, TIMEOUT))).isEqualTo(9);
        assertThat(numberOf(receiver.receive(Peer.ANY, -1, EXACT_TAG, TIMEOUT))).isEqualTo(3);
        assertThat(numberOf(receiver.receive(first, 0x2f, ~0xf, TIMEOUT))).isEqualTo(1);
        assertRefused(
                () -> receiver.receive(second, 0, ANY_TAG, SHORT_WAIT), RdmaTimeoutException.class, "with this tag");
        for (int number : new int[] {0, 2, 4}) {
            LeasedBuffer message = receiver.receive(Peer.ANY, 0, ANY_TAG, TIMEOUT);
            assertThat(List.of(message.source(), message.tag())).containsExactly(first, tags[number]);
            assertThat(numberOf(message)).isEqualTo(number);
        }
    }

    @Test
    void receivesThatWaitAreServedOldestFirstAndAnUnknownSenderCanBeAnswered() throws Exception {
        TaggedEndpoint server = open();
        TaggedEndpoint client = open();
        Peer peer = client.insert(server.address());
        var unwanted = server.receiveAsync(Peer.ANY, 5, EXACT_TAG);
        var waiting = List.of(
                server.receiveAsync(Peer.ANY, 1, EXACT_TAG),
                server.receiveAsync(Peer.ANY, 0, ANY_TAG),
                server.receiveAsync(Peer.ANY, 1, EXACT_TAG));
        for (int number = 0; number < 3; number++) {
            client.sendAsync(peer, 1, numbered(number, number == 0 ? 3 << 20 : 8));
        }
        assertThat(List.of(numberOf(resultOf(waiting.get(0))), numberOf(resultOf(waiting.get(1)))))
                .containsExactly(0, 1);
        LeasedBuffer last = resultOf(waiting.get(2));
        assertThat(last.source()).isEqualTo(server.insert(Testbed.HOST, client.port()));
        server.send(last.source(), 7, last, TIMEOUT);

        assertThat(numberOf(client.receive(peer, 7, EXACT_TAG, TIMEOUT))).isEqualTo(2);
        assertThat(server.counters().connections()).isEqualTo(1);
        assertThat(unwanted).isNotDone();
    }

    @Test
    void manyWaitingReceivesAndMessagesMeetByTagAndCancelledReceivesTakeNothing() throws Exception {
        int count = 60;
        TaggedEndpoint receiver = open();
        TaggedEndpoint sender = open();
        Peer to = sender.insert(receiver.address());
        Peer from = receiver.insert(sender.address());
        List<Future<LeasedBuffer>> waiting = new ArrayList<>();
        for (int tag = 0; tag < count; tag++) {
            var cancelled = receiver.receiveAsync(Peer.ANY, tag, EXACT_TAG);
            waiting.add(receiver.receiveAsync(tag % 2 == 0 ? Peer.ANY : from, tag, EXACT_TAG));
            assertThat(cancelled.cancel(false)).isTrue();
        }
        // Each tag is sent three times, and only the first has a receive that waits.
        for (int number = 3 * count - 1; number >= 0; number--) {
            sender.sendAsync(to, number / 3, numbered(number, number % 2 == 0 ? 8 : 5000));
        }

        for (int tag = 0; tag < count; tag++) {
            assertThat(List.of(
                            numberOf(resultOf(waiting.get(tag))),
                            numberOf(receiver.receive(from, tag, EXACT_TAG, TIMEOUT)),
                            numberOf(receiver.receive(Peer.ANY, tag, EXACT_TAG, TIMEOUT))))
                    .containsExactly(3 * tag + 2, 3 * tag + 1, 3 * tag);
        }
        assertThat(receiver.counters().backlogBytes()).isZero();
    }

    @Test
    void allToAllFromAColdStartKeepsEachPeersOrder() throws Exception {
        int count = Testbed.IN_LAB ? 20 : 500;
        List<TaggedEndpoint> all = List.of(open(), open(), open(), open());
        List<Future<?>> work = new ArrayList<>();
        for (int number = 0; number < count; number++) {
            for (TaggedEndpoint from : all) {
                for (TaggedEndpoint to : all) {
                    work.add(from.sendAsync(
                            from.insert(to.address()), number, numbered(number, number % 5 == 0 ? 5000 : 8)));
                }
            }
        }
        for (TaggedEndpoint endpoint : all) {
            Map<Peer, Integer> seen = new HashMap<>();
            for (int i = 0; i < count * all.size(); i++) {
                LeasedBuffer message = endpoint.receive(Peer.ANY, 0, ANY_TAG, TIMEOUT);
                assertThat(seen.merge(message.source(), 1, Integer::sum) - 1).isEqualTo(numberOf(message));
            }
            assertThat(seen).hasSize(all.size());
        }
        for (Future<?> each : work) {
            resultOf(each);
        }
    }

    @Test
    void unexpectedMessagesStayWithinTheBacklogAndOtherPeersGetThrough() throws Exception {
        TaggedEndpoint receiver = open(EndpointPair.options().receiveBacklog(100_000), 0);
        TaggedEndpoint flood = open();
        TaggedEndpoint quietSender = open();
        Peer peer = flood.insert(receiver.address());
        for (int number = 0; number < 300; number++) {
            flood.sendAsync(peer, 1, numbered(number, 2000));
        }
        eventually(() -> receiver.counters().backlogBytes() > 50_000);
        for (int number = 0; number < 20; number++) {
            quietSender.send(quietSender.insert(receiver.address()), 2, numbered(number, 300_000), TIMEOUT);
            assertThat(numberOf(receiver.receive(Peer.ANY, 2, EXACT_TAG, TIMEOUT)))
                    .isEqualTo(number);
            assertThat(receiver.counters().backlogBytes()).isLessThanOrEqualTo(100_000);
        }
        LeasedBuffer holder = testbed.own(LeasedBuffer.holder());
        for (int number = 0; number < 300; number++) {
            eventually(() -> receiver.tryReceive(Peer.ANY, 1, EXACT_TAG, holder));
            assertThat(holder.getInt(0)).isEqualTo(number);
        }
    }

    @Test
    void anUnreachablePeerFailsEachStyleOfSendAndIsTriedAgainLater() throws Exception {
        TaggedEndpoint sender = open();
        TaggedEndpoint gone = open();
        TaggedAddress old = gone.address();
        gone.close();
        Peer peer = sender.insert(Testbed.HOST, gone.port());

        assertRefused(() -> sender.send(peer, 0, new byte[1], TIMEOUT), NobodyListeningException.class, "nobody");
        assertFails(sender.sendAsync(peer, 0, new byte[9000]), NobodyListeningException.class);
        assertRefused(
                () -> eventually(() -> sender.trySend(peer, 0, ByteBuffer.allocate(1))),
                NobodyListeningException.class,
                "nobody");
        assertThat(sender.group().pool().leasedBytes()).isZero();

        TaggedEndpoint successor = open(EndpointPair.options(), gone.port());
        sender.send(peer, 3, numbered(3, 8), TIMEOUT);
        assertThat(numberOf(successor.receive(Peer.ANY, 3, EXACT_TAG, TIMEOUT))).isEqualTo(3);
        TaggedEndpoint late = open();
        assertFails(
                late.sendAsync(late.insert(old), 0, new byte[1]),
                ConnectionRejectedException.class,
                "another endpoint now has that port");
    }

    @Test
    void aPeerThatLeavesEndsOnlyTheReceivesThatNameIt() throws Exception {
        TaggedEndpoint receiver = open();
        TaggedEndpoint leaver = open();
        Peer peer = receiver.insert(leaver.address());
        var named = receiver.receiveAsync(peer, 9, EXACT_TAG);
        var any = receiver.receiveAsync(Peer.ANY, 9, EXACT_TAG);
        leaver.sendAsync(leaver.insert(receiver.address()), 1, numbered(1, 9000));

        leaver.close(TIMEOUT);

        assertFails(named, PeerClosedException.class);
        assertThat(numberOf(receiver.receive(peer, 1, EXACT_TAG, TIMEOUT))).isEqualTo(1);
        receiver.send(receiver.insert(receiver.address()), 9, numbered(2, 8), TIMEOUT);
        assertThat(numberOf(resultOf(any))).isEqualTo(2);
    }

    @Test
    void aRemovedOrForeignPeerIsRefused() throws Exception {
        TaggedEndpoint one = open();
        TaggedEndpoint other = open();
        Peer peer = one.insert(other.address());
        var waiting = one.receiveAsync(peer, 0, ANY_TAG);
        var sent = one.sendAsync(peer, 0, numbered(4, 9000));

        one.remove(peer);

        resultOf(sent);
        assertThat(numberOf(other.receive(Peer.ANY, 0, ANY_TAG, TIMEOUT))).isEqualTo(4);
        assertFails(waiting, IllegalStateException.class, "removed");
        assertRefused(() -> one.send(peer, 0, new byte[1], TIMEOUT), IllegalStateException.class, "removed");
        assertRefused(() -> other.sendAsync(peer, 0, new byte[1]), IllegalArgumentException.class, "another endpoint");
        assertRefused(
                () -> other.sendAsync(Peer.ANY, 0, new byte[1]), IllegalArgumentException.class, "only for receiving");
        for (String text : List.of(
                "", "localhost:1/0123456789abcdef", "1.2.3.4:99999/0123456789abcdef", "1.2.3.4:1/0000000000000000")) {
            assertRefused(
                    () -> TaggedAddress.parse(text), IllegalArgumentException.class, "Cannot read a tagged address");
        }
        assertThat(TaggedAddress.parse("[fd00::1]:7/0123456789abcdef")).hasToString("[fd00::1]:7/0123456789abcdef");
    }
}
