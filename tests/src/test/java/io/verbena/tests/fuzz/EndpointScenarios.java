package io.verbena.tests.fuzz;

import static io.verbena.tests.support.Testbed.HOUR;

import io.verbena.Access;
import io.verbena.BufferPool;
import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.EndpointOptions;
import io.verbena.LeasedBuffer;
import io.verbena.Peer;
import io.verbena.ReadBatch;
import io.verbena.RemoteBuffer;
import io.verbena.TaggedEndpoint;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;

/** Scenes of the endpoint layer, for {@link RandomCalls}. */
final class EndpointScenarios {
    private static final int[] LENGTHS = {0, 8, 64, 64, 500, 2048, 2049, 9000, Testbed.IN_LAB ? 20_000 : 300_000};
    private static final int SHARED = 20_000;
    private static final Duration BRIEFLY = Duration.ofNanos(50_000);

    /** An endpoint, and memory of its peer's. */
    private record Reach(Endpoint endpoint, RemoteBuffer remote) {}

    /** A tagged endpoint, and one of its peers. */
    private record Way(TaggedEndpoint endpoint, Peer peer) {}

    static final List<Scenario> ALL = List.of(
            new Scenario(
                    "connected endpoints",
                    EndpointScenarios::connect,
                    List.of(
                            EndpointScenarios::send,
                            EndpointScenarios::receive,
                            EndpointScenarios::send,
                            EndpointScenarios::receive,
                            EndpointScenarios::transfer,
                            EndpointScenarios::chore,
                            VerbsScenarios::touch)),
            new Scenario(
                    "tagged endpoints",
                    EndpointScenarios::introduce,
                    List.of(
                            EndpointScenarios::sendTagged,
                            EndpointScenarios::receiveTagged,
                            EndpointScenarios::receiveTagged,
                            EndpointScenarios::choreTagged)));

    private EndpointScenarios() {}

    private static EndpointGroup group(Fixture scene, Random random) throws IOException {
        EndpointGroup group = scene.keep(EndpointGroup.open(EndpointOptions.defaults()
                .connectTimeout(Testbed.PATIENCE)
                .memoryBudget(random.nextBoolean() ? 4 << 20 : 64 << 20)
                .receiveBacklog(random.nextBoolean() ? 0 : 1 << 20)
                .releaseIdleAfter(Duration.ofMillis(random.nextInt(2) * 2000L))
                .linger(Duration.ofMillis(random.nextInt(2) * 5L))));
        scene.keep(List.of(group.pool(), LeasedBuffer.holder()));
        return group;
    }

    private static void connect(Fixture scene, Random random) throws Exception {
        EndpointGroup servers = group(scene, random);
        EndpointGroup clients = random.nextInt(3) == 0 ? servers : group(scene, random);
        EndpointListener listener = scene.keep(servers.listen(new InetSocketAddress(Testbed.HOST, 0)));
        List<Endpoint> ends =
                List.of(scene.keep(clients.connect(listener.address())), scene.keep(listener.accept(Testbed.PATIENCE)));
        for (int at = 0; at < 2; at++) {
            Endpoint owner = ends.get(at);
            LeasedBuffer shared = scene.keep(owner.group()
                    .pool()
                    .allocateShared(SHARED, Access.REMOTE_READ, Access.REMOTE_WRITE, Access.REMOTE_ATOMIC));
            scene.keep(List.of(shared.buffer(), new Reach(ends.get(1 - at), scene.keep(owner.share(shared)))));
        }
    }

    private static int length(Random random) {
        return LENGTHS[random.nextInt(LENGTHS.length)];
    }

    private static void send(Fixture scene, Random random) throws Exception {
        Endpoint endpoint = scene.any(Endpoint.class);
        try (LeasedBuffer message = endpoint.group().pool().acquire(length(random), BRIEFLY)) {
            switch (random.nextInt(5)) {
                case 0 -> endpoint.send(message, BRIEFLY);
                case 1 -> scene.keep(endpoint.sendAsync(message));
                case 2 -> scene.keep(endpoint.sendAsync(message.slice(0, message.length() / 2)));
                case 3 -> endpoint.trySend(ByteBuffer.allocate(100));
                default -> endpoint.trySend(message);
            }
        }
    }

    private static void receive(Fixture scene, Random random) throws Exception {
        Endpoint endpoint = scene.any(Endpoint.class);
        switch (random.nextInt(6)) {
            case 0 -> scene.keep(endpoint.receive(BRIEFLY));
            case 1 -> scene.keep(endpoint.receiveAsync());
            default -> {
                try (LeasedBuffer holder = LeasedBuffer.holder()) {
                    if (endpoint.tryReceive(holder) && random.nextBoolean()) {
                        endpoint.trySend(holder);
                    }
                }
            }
        }
    }

    private static void transfer(Fixture scene, Random random) throws Exception {
        Reach reach = scene.any(Reach.class);
        Endpoint endpoint = reach.endpoint;
        RemoteBuffer remote = reach.remote;
        try (LeasedBuffer local = endpoint.group().pool().acquire(random.nextInt(8, SHARED))) {
            switch (random.nextInt(6)) {
                case 0 -> endpoint.read(remote, 0, local, BRIEFLY);
                case 1 -> scene.keep(endpoint.writeAsync(remote, 0, local));
                case 2 -> endpoint.isDone(endpoint.startWrite(remote, 0, local));
                case 3 -> endpoint.fetchAndAdd(remote, 8, 1, BRIEFLY);
                case 4 -> scene.keep(endpoint.compareAndSwapAsync(remote, 0, 0, 1));
                default ->
                    scene.keep(endpoint.readAsync(
                            new ReadBatch().add(remote, 0, local, 0, 4).add(remote, 64, local, 4, 4)));
            }
        }
    }

    private static void chore(Fixture scene, Random random) throws Exception {
        Endpoint endpoint = scene.any(Endpoint.class);
        EndpointListener listener = scene.any(EndpointListener.class);
        switch (random.nextInt(100)) {
            case 0 -> scene.await(() -> endpoint.receive(HOUR));
            case 1 -> scene.await(() -> listener.accept(HOUR));
            case 2 -> scene.await(() -> scene.any(BufferPool.class).acquire(1 << 20, HOUR));
            case 3 ->
                scene.await(() -> {
                    endpoint.send(new byte[9000], HOUR);
                    return null;
                });
            case 4 -> {
                // This throws if it is closed, and its port may then be another program's.
                scene.keep(listener.tryAccept());
                scene.keep(endpoint.group().connectAsync(listener.address()));
            }
            default -> scene.cancelAFuture();
        }
    }

    private static void introduce(Fixture scene, Random random) throws Exception {
        List<EndpointGroup> groups = List.of(group(scene, random), group(scene, random));
        List<TaggedEndpoint> all = new ArrayList<>();
        for (int at = 0; at < 3; at++) {
            all.add(scene.keep(groups.get(at % 2).openTagged(new InetSocketAddress(Testbed.HOST, 0))));
        }
        // An address names one endpoint, so whoever has its port later refuses the call.
        for (TaggedEndpoint from : all) {
            for (TaggedEndpoint to : all) {
                scene.keep(new Way(from, scene.keep(from.insert(scene.keep(to.address())))));
            }
        }
    }

    private static void sendTagged(Fixture scene, Random random) throws Exception {
        Way way = scene.any(Way.class);
        long tag = random.nextInt(4);
        try (LeasedBuffer message = way.endpoint.group().pool().acquire(length(random), BRIEFLY)) {
            switch (random.nextInt(3)) {
                case 0 -> way.endpoint.send(way.peer, tag, message, BRIEFLY);
                case 1 -> scene.keep(way.endpoint.sendAsync(way.peer, tag, message));
                default -> way.endpoint.trySend(way.peer, tag, message);
            }
        }
    }

    private static void receiveTagged(Fixture scene, Random random) throws Exception {
        Way way = scene.any(Way.class);
        Peer peer = random.nextBoolean() ? Peer.ANY : way.peer;
        long tag = random.nextInt(4);
        long mask = random.nextInt(4);
        switch (random.nextInt(8)) {
            case 0 -> scene.keep(way.endpoint.receive(peer, tag, mask, BRIEFLY));
            case 1 -> scene.keep(way.endpoint.receiveAsync(peer, tag, mask));
            default -> {
                try (LeasedBuffer holder = LeasedBuffer.holder()) {
                    if (way.endpoint.tryReceive(peer, tag, mask, holder)) {
                        way.endpoint.trySend(holder.source(), tag, holder);
                    }
                }
            }
        }
    }

    private static void choreTagged(Fixture scene, Random random) {
        Way way = scene.any(Way.class);
        if (random.nextInt(50) == 0) {
            scene.await(() -> way.endpoint.receive(way.peer, 99, TaggedEndpoint.EXACT_TAG, HOUR));
        } else {
            scene.cancelAFuture();
        }
    }
}
