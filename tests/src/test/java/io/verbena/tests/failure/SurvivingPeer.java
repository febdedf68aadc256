package io.verbena.tests.failure;

import static io.verbena.tests.support.Testbed.HOUR;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.verbena.Connection;
import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.LeasedBuffer;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.Peer;
import io.verbena.PeerClosedException;
import io.verbena.RdmaException;
import io.verbena.RdmaTimeoutException;
import io.verbena.TaggedEndpoint;
import io.verbena.tests.support.EndpointPair;
import io.verbena.tests.support.Program;
import io.verbena.tests.support.Side;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;

/** Waits on a {@link KilledPeer} during connect, idle, a transfer and close, at each layer, and then kills it. */
final class SurvivingPeer {

    private record Ending(Throwable fault, long time) {}

    private final Testbed testbed;
    private final EndpointGroup group;
    private final Map<String, Future<Ending>> waits = new LinkedHashMap<>();
    private final AtomicLong writes = new AtomicLong();
    private final AtomicLong echoes = new AtomicLong();
    private Side idle;
    private Connection unanswered;
    private Endpoint beingClosed;

    SurvivingPeer(Testbed testbed) throws IOException {
        this.testbed = testbed;
        group = EndpointPair.group(testbed, KilledPeer.options());
    }

    /** Returns how long after the kill the last wait ended. {@code folder} must be empty. */
    Duration outlive(Path folder, boolean stopsFirst, int delayMillis) throws Exception {
        Listener verbs = testbed.listener();
        EndpointListener endpoints = EndpointPair.listen(group);
        TaggedEndpoint tagged = Testbed.keep(group.openTagged(new InetSocketAddress(Testbed.HOST, 0)));
        var sockets = new KilledPeerSockets(testbed);
        String java = Program.java(
                "-Djava.io.tmpdir=" + folder,
                KilledPeer.class,
                verbs.port(),
                endpoints.port(),
                tagged.address(),
                sockets.port());
        try (Program victim = Program.start("cd %s; %s", folder, java)) {
            meet(verbs);
            meet(endpoints, tagged);
            sockets.meet(this::beginChecked);
            int deafPort = Integer.parseInt(victim.awaitPort());
            begin(
                    "verbs connect",
                    () -> testbed.resolve(Testbed.HOST, deafPort)
                            .connect(testbed.side().queuePair, Testbed.options().timeout(HOUR)));
            begin("endpoint connect", () -> group.connect(Testbed.HOST, deafPort));
            beginChecked("socket connect", () -> KilledPeerSockets.assertConnectFails(deafPort));
            Testbed.eventually(() -> writes.get() > 0 && echoes.get() > 0 && sockets.echoes.get() > 0
                    || waits.values().stream().anyMatch(Future::isDone));
            Thread.sleep(delayMillis);
            for (var wait : waits.entrySet()) {
                assertThat(wait.getValue().isDone() ? wait.getValue().get() : null)
                        .as(wait.getKey())
                        .isNull();
            }
            if (stopsFirst) {
                Program.run(0, "kill -STOP %d", victim.id());
                assertOthersWork();
            }

            beginChecked("socket close", sockets::closeLingering);
            long killed = System.nanoTime();
            victim.kill();

            Duration slowest = Duration.ofNanos(awaitEndings(sockets) - killed);
            victim.finish(137);
            assertThat(folder).isEmptyDirectory();
            assertThat(Files.readString(Path.of("/proc/net/unix")))
                    .doesNotContainPattern("@verbena/\\d+/" + deafPort + "\n");
            assertOthersWork();
            return slowest;
        }
    }

    private void meet(Listener listener) throws Exception {
        idle = testbed.side();
        idle.receive(0, 0, 8);
        idle.connection = testbed.own(listener.awaitRequest(Testbed.PATIENCE));
        idle.connection.accept(idle.queuePair, Testbed.options());
        begin("verbs idle", () -> idle.receives.await(HOUR).check());

        Side busy = testbed.side();
        MemoryRegion region = busy.allocate(KilledPeer.LENGTH, Testbed.ALL_RIGHTS);
        busy.connection = testbed.own(listener.awaitRequest(Testbed.PATIENCE));
        busy.connection.accept(busy.queuePair, KilledPeer.offering(region));
        begin("verbs transfer", () -> KilledPeer.stream(busy, region, writes));
        unanswered = testbed.own(listener.awaitRequest(Testbed.PATIENCE));
    }

    private void meet(EndpointListener listener, TaggedEndpoint tagged) throws Exception {
        Endpoint quiet = listener.accept(Testbed.PATIENCE);
        begin("endpoint idle", () -> Testbed.keep(quiet).receive(HOUR));
        Endpoint busy = Testbed.keep(listener.accept(Testbed.PATIENCE));
        begin("endpoint transfer", () -> {
            for (busy.send(new byte[KilledPeer.LENGTH], HOUR); ; echoes.incrementAndGet()) {
                try (LeasedBuffer echo = busy.receive(HOUR)) {
                    busy.send(echo, HOUR);
                }
            }
        });
        Endpoint stuffed = listener.accept(Testbed.PATIENCE);
        for (int count = 0; count < 20; count++) {
            stuffed.sendAsync(new byte[8]);
        }
        begin("endpoint close", () -> stuffed.close(HOUR));
        beingClosed = Testbed.keep(listener.accept(Testbed.PATIENCE));
        try (LeasedBuffer hello = tagged.receive(Peer.ANY, 0, TaggedEndpoint.ANY_TAG, Testbed.PATIENCE)) {
            Peer peer = hello.source();
            begin("tagged idle", () -> tagged.receive(peer, 0, TaggedEndpoint.ANY_TAG, HOUR));
        }
    }

    private void begin(String name, ThrowingCallable wait) {
        beginChecked(
                name,
                () -> assertThat(catchThrowable(wait))
                        .isInstanceOf(RdmaException.class)
                        .isNotInstanceOfAny(RdmaTimeoutException.class, PeerClosedException.class));
    }

    /** For a wait that checks its own ending. */
    private void beginChecked(String name, ThrowingCallable wait) {
        waits.put(name, Testbed.inBackground(() -> new Ending(catchThrowable(wait), System.nanoTime())));
    }

    /** Returns the time of the last. */
    private long awaitEndings(KilledPeerSockets sockets) throws Exception {
        idle.connection.awaitDisconnect(Testbed.PATIENCE);
        begin(
                "verbs accept",
                () -> unanswered.accept(
                        testbed.side().queuePair, Testbed.options().timeout(HOUR)));
        Testbed.eventually(() -> beingClosed.counters().connections() == 0);
        begin("the peer's close", () -> {
            for (int count = 0; count < 20; count++) {
                beingClosed.receive(HOUR).close();
            }
        });
        beginChecked("the peer's socket close", sockets::readWhatWasBeingClosed);
        long last = System.nanoTime();
        for (var wait : waits.entrySet()) {
            assertThat(wait.getValue()).as(wait.getKey()).succeedsWithin(Testbed.PATIENCE);
            Ending ending = wait.getValue().get();
            assertThat(ending.fault).as(wait.getKey()).isNull();
            last = Math.max(last, ending.time);
        }
        return last;
    }

    /** New connections, in the very group that the victim is connected to. */
    private void assertOthersWork() throws Exception {
        EndpointPair.join(group, group).assertWorks();
        Testbed.Pair pair = testbed.pair();
        pair.client().perform(pair.client().write(pair.server().region, 0, 8));
    }
}
