package io.verbena.tests.fuzz;

import static io.verbena.tests.support.Testbed.HOUR;

import io.verbena.Access;
import io.verbena.AddressHandle;
import io.verbena.CompletionChannel;
import io.verbena.CompletionQueue;
import io.verbena.Connection;
import io.verbena.ConnectionEvent;
import io.verbena.ConnectionOptions;
import io.verbena.Device;
import io.verbena.EventChannel;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.MemoryWindow;
import io.verbena.PollCompletions;
import io.verbena.PostReceive;
import io.verbena.PostSend;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.QueuePairAttributes;
import io.verbena.QueuePairOptions;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import io.verbena.SharedReceiveQueue;
import io.verbena.Transport;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Random;
import java.util.function.IntSupplier;

/** Scenes of the verbs layer and the connection manager, for {@link RandomCalls}. */
final class VerbsScenarios {
    private static final int SIZE = 80_000;
    private static final int[] LENGTHS = {0, 8, 64, 240, 241, 1000, 70_000};
    private static final ConnectionOptions HASTY = ConnectionOptions.defaults().timeout(Duration.ofMillis(20));

    /** One queue pair, with what it needs for traffic that is valid. */
    private record End(QueuePair queuePair, MemoryRegion region, PostReceive receive, PollCompletions poll) {}

    /** Two ends, in one direction. Only datagrams have a {@code way}. */
    private record Flow(End from, End to, AddressHandle way) {}

    private static final List<Scenario.Action> TRAFFIC = List.of(
            VerbsScenarios::post,
            VerbsScenarios::prepare,
            (scene, random) -> scene.any(PostSend.class).execute(),
            (scene, random) -> scene.any(PostSend.class).executeAndPoll(scene.any(PollCompletions.class)),
            (scene, random) -> scene.any(Flow.class).to.receive.execute(),
            (scene, random) -> scene.any(Flow.class).to.poll.execute(),
            (scene, random) -> scene.keep(scene.any(CompletionQueue.class).poll(8)),
            VerbsScenarios::touch,
            VerbsScenarios::sleep);

    static final List<Scenario> ALL = List.of(
            new Scenario("a managed connection", VerbsScenarios::manage, TRAFFIC),
            new Scenario("reliable by hand", byHand(Transport.RELIABLE_CONNECTED), TRAFFIC),
            new Scenario("unreliable by hand", byHand(Transport.UNRELIABLE_CONNECTED), TRAFFIC),
            new Scenario("datagrams", byHand(Transport.UNRELIABLE_DATAGRAM), TRAFFIC),
            new Scenario(
                    "an event loop",
                    VerbsScenarios::openChannel,
                    List.of(
                            VerbsScenarios::dial,
                            VerbsScenarios::react,
                            VerbsScenarios::react,
                            VerbsScenarios::react,
                            (scene, random) -> scene.any(Connection.class).state())));

    private VerbsScenarios() {}

    private static End end(Fixture scene, Transport transport, Random random) throws IOException {
        Device device = scene.keep(Device.open(Testbed.DEVICE));
        ProtectionDomain domain = scene.keep(device.createProtectionDomain());
        CompletionQueue queue = scene.keep(
                random.nextBoolean()
                        ? device.createCompletionQueue(512)
                        : device.createCompletionQueue(512, scene.keep(device.createCompletionChannel())));
        QueuePairOptions options = QueuePairOptions.defaults().transport(transport);
        SharedReceiveQueue shared = transport != Transport.UNRELIABLE_CONNECTED && random.nextInt(3) == 0
                ? scene.keep(domain.createSharedReceiveQueue(options.receiveDepth(16)))
                : null;
        options = scene.keep(shared == null ? options : options.sharedReceiveQueue(shared));
        QueuePair queuePair = scene.keep(domain.createQueuePair(queue, options));
        Access[] rights = {
            Access.LOCAL_WRITE, Access.REMOTE_WRITE, Access.REMOTE_READ, Access.REMOTE_ATOMIC, Access.BIND_WINDOWS
        };
        MemoryRegion region = scene.keep(
                random.nextInt(3) == 0
                        ? domain.register(ByteBuffer.allocateDirect(SIZE), rights)
                        : domain.allocate(SIZE, rights));
        scene.keep(domain.createMemoryWindow(MemoryWindow.Type.TYPE_2));
        ReceiveRequest room = scene.keep(ReceiveRequest.into(region, 0, SIZE));
        PostReceive receive = shared == null ? queuePair.prepareReceive(room, room) : shared.prepareReceive(room, room);
        scene.keep(List.of(region.buffer(0, SIZE), HASTY, QueuePairAttributes.none()));
        return new End(queuePair, region, scene.keep(receive), scene.keep(queue.preparePoll(8)));
    }

    private static Scenario.Action byHand(Transport transport) {
        return (scene, random) -> {
            List<End> ends = List.of(end(scene, transport, random), end(scene, transport, random));
            for (int at = 0; at < 2; at++) {
                End from = ends.get(at);
                End to = ends.get(1 - at);
                AddressHandle way = null;
                if (transport == Transport.UNRELIABLE_DATAGRAM) {
                    way = scene.keep(from.queuePair.createAddressHandle(to.queuePair.address()));
                } else {
                    from.queuePair.connect(scene.keep(to.queuePair.address()));
                }
                scene.keep(new Flow(from, to, way));
            }
        };
    }

    private static void manage(Fixture scene, Random random) throws Exception {
        End client = end(scene, Transport.RELIABLE_CONNECTED, random);
        End server = end(scene, Transport.RELIABLE_CONNECTED, random);
        Listener listener = scene.keep(Listener.bind(new InetSocketAddress(Testbed.HOST, 0)));
        Connection outgoing = scene.keep(Connection.resolve(listener.address(), Testbed.PATIENCE));
        outgoing.startConnect(client.queuePair, Testbed.options());
        scene.keep(listener.awaitRequest(Testbed.PATIENCE)).accept(server.queuePair, Testbed.options());
        Testbed.eventually(() -> outgoing.state() == Connection.State.ESTABLISHED);
        scene.keep(List.of(new Flow(client, server, null), new Flow(server, client, null)));
    }

    private static SendRequest request(Fixture scene, Flow flow, Random random) {
        MemoryRegion near = flow.from.region;
        long address = flow.to.region.address();
        int key = flow.to.region.remoteKey();
        IntSupplier length = () -> LENGTHS[random.nextInt(flow.way == null ? LENGTHS.length : LENGTHS.length - 1)];
        int kinds = switch (flow.from.queuePair.transport()) {
            case UNRELIABLE_DATAGRAM -> 2;
            case UNRELIABLE_CONNECTED -> 4;
            case RELIABLE_CONNECTED -> 7;
        };
        SendRequest request = switch (random.nextInt(kinds)) {
            case 0 -> SendRequest.send(near, 0, length.getAsInt());
            case 1 -> SendRequest.send(near, 8, 32).inline();
            case 2 -> SendRequest.write(near, 0, length.getAsInt(), address, key);
            case 3 ->
                SendRequest.write(near, 0, length.getAsInt(), address, key).immediate(1);
            case 4 -> SendRequest.read(near, 0, length.getAsInt(), address, key);
            case 5 -> SendRequest.fetchAndAdd(near, 0, address, key, 1);
            default -> SendRequest.compareAndSwap(near, 0, address, key, 0, 1);
        };
        return scene.keep((flow.way == null ? request : request.to(flow.way)).signaled());
    }

    private static void post(Fixture scene, Random random) throws IOException {
        Flow flow = scene.any(Flow.class);
        flow.from.queuePair.postSend(request(scene, flow, random));
    }

    private static void prepare(Fixture scene, Random random) throws IOException {
        Flow flow = scene.any(Flow.class);
        PostSend send = flow.from.queuePair.prepareSend(request(scene, flow, random), request(scene, flow, random));
        scene.keep(List.of(send, send.request(1)));
        if (random.nextInt(50) == 0) {
            MemoryWindow window = scene.any(MemoryWindow.class);
            int key = window.nextKey();
            scene.keep(SendRequest.bind(window, key, flow.from.region, 0, 64, Access.REMOTE_READ));
            scene.keep(SendRequest.invalidate(key));
        }
    }

    /** Its region may be closed, and collected but for this view. */
    static void touch(Fixture scene, Random random) {
        ByteBuffer view = scene.any(ByteBuffer.class);
        int at = random.nextInt(view.capacity() + 1);
        if (at < view.limit()) {
            view.put(at, (byte) (view.get(at) + 1));
        }
    }

    private static void sleep(Fixture scene, Random random) {
        PollCompletions poll = scene.any(PollCompletions.class);
        CompletionQueue queue = scene.any(CompletionQueue.class);
        switch (random.nextInt(200)) {
            case 0 -> scene.await(() -> poll.await(HOUR));
            case 1 -> scene.await(() -> queue.await(HOUR));
            case 2 -> scene.await(() -> scene.any(CompletionChannel.class).poll(HOUR));
            case 3 -> scene.await(() -> scene.any(Listener.class).awaitRequest(HOUR));
            case 4 -> scene.await(() -> scene.any(EventChannel.class).poll(HOUR));
            case 5 ->
                scene.await(() -> {
                    scene.any(Connection.class).awaitDisconnect(HOUR);
                    return null;
                });
            default -> poll.execute();
        }
    }

    private static void openChannel(Fixture scene, Random random) throws Exception {
        end(scene, Transport.RELIABLE_CONNECTED, random);
        EventChannel channel = scene.keep(EventChannel.open());
        Listener listener = scene.keep(channel.listen(new InetSocketAddress(Testbed.HOST, 0)));
        scene.keep(channel.resolve(listener.address(), Testbed.PATIENCE));
        scene.stepsLeft.updateAndGet(steps -> 1 + steps / 10);
    }

    private static void dial(Fixture scene, Random random) throws Exception {
        Listener listener = scene.any(Listener.class);
        // This throws if it is closed, and its port may then be another program's.
        scene.keep(listener.pollRequest(Duration.ZERO));
        scene.keep(scene.any(EventChannel.class).resolve(listener.address(), Testbed.PATIENCE));
    }

    private static void react(Fixture scene, Random random) throws Exception {
        ConnectionEvent event = scene.any(EventChannel.class).poll();
        if (event == null) {
            sleep(scene, random);
            return;
        }
        Connection connection = scene.keep(event.connection());
        if (event.type() == ConnectionEvent.Type.RESOLVED || event.type() == ConnectionEvent.Type.REQUESTED) {
            ProtectionDomain domain = scene.any(ProtectionDomain.class);
            QueuePair queuePair = scene.keep(domain.createQueuePair(scene.any(CompletionQueue.class)));
            if (event.type() == ConnectionEvent.Type.RESOLVED) {
                scene.keep(scene.any(Listener.class).pollRequest(Duration.ZERO));
                connection.startConnect(queuePair, HASTY);
            } else {
                connection.startAccept(queuePair, HASTY);
            }
        }
    }
}
