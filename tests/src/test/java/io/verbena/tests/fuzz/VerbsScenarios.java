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

/** Scenarios for the verbs layer and the connection manager. */
final class VerbsScenarios {
    private static final int SIZE = 80_000;
    private static final int[] LENGTHS = {0, 8, 64, 240, 241, 1000, 70_000};
    private static final ConnectionOptions SHORT_TIMEOUT =
            ConnectionOptions.defaults().timeout(Duration.ofMillis(20));

    /** One queue pair, with what it needs for traffic that is valid. */
    private record End(QueuePair queuePair, MemoryRegion region, PostReceive receive, PollCompletions poll) {}

    /** Two ends, in one direction. Only datagrams have an {@code addressHandle}. */
    private record Flow(End from, End to, AddressHandle addressHandle) {}

    private static final List<Scenario.Action> TRAFFIC = List.of(
            VerbsScenarios::post,
            VerbsScenarios::prepare,
            (fixture, random) -> fixture.any(PostSend.class).execute(),
            (fixture, random) -> fixture.any(PostSend.class).executeAndPoll(fixture.any(PollCompletions.class)),
            (fixture, random) -> fixture.any(Flow.class).to.receive.execute(),
            (fixture, random) -> fixture.any(Flow.class).to.poll.execute(),
            (fixture, random) -> fixture.keep(fixture.any(CompletionQueue.class).poll(8)),
            VerbsScenarios::touchBuffer,
            VerbsScenarios::pollOrWait);

    static final List<Scenario> ALL = List.of(
            new Scenario("a managed connection", VerbsScenarios::connectThroughManager, TRAFFIC),
            new Scenario("reliable by hand", connectManually(Transport.RELIABLE_CONNECTED), TRAFFIC),
            new Scenario("unreliable by hand", connectManually(Transport.UNRELIABLE_CONNECTED), TRAFFIC),
            new Scenario("datagrams", connectManually(Transport.UNRELIABLE_DATAGRAM), TRAFFIC),
            new Scenario(
                    "an event loop",
                    VerbsScenarios::openEventChannel,
                    List.of(
                            VerbsScenarios::resolve,
                            VerbsScenarios::handleEvent,
                            VerbsScenarios::handleEvent,
                            VerbsScenarios::handleEvent,
                            (fixture, random) -> fixture.any(Connection.class).state())));

    private VerbsScenarios() {}

    private static End end(Fixture fixture, Transport transport, Random random) throws IOException {
        Device device = fixture.keep(Device.open(Testbed.DEVICE));
        ProtectionDomain domain = fixture.keep(device.createProtectionDomain());
        CompletionQueue queue = fixture.keep(
                random.nextBoolean()
                        ? device.createCompletionQueue(512)
                        : device.createCompletionQueue(512, fixture.keep(device.createCompletionChannel())));
        QueuePairOptions options = QueuePairOptions.defaults().transport(transport);
        SharedReceiveQueue shared = transport != Transport.UNRELIABLE_CONNECTED && random.nextInt(3) == 0
                ? fixture.keep(domain.createSharedReceiveQueue(options.receiveDepth(16)))
                : null;
        options = fixture.keep(shared == null ? options : options.sharedReceiveQueue(shared));
        QueuePair queuePair = fixture.keep(domain.createQueuePair(queue, options));
        Access[] rights = {
            Access.LOCAL_WRITE, Access.REMOTE_WRITE, Access.REMOTE_READ, Access.REMOTE_ATOMIC, Access.BIND_WINDOWS
        };
        MemoryRegion region = fixture.keep(
                random.nextInt(3) == 0
                        ? domain.register(ByteBuffer.allocateDirect(SIZE), rights)
                        : domain.allocate(SIZE, rights));
        fixture.keep(domain.createMemoryWindow(MemoryWindow.Type.TYPE_2));
        ReceiveRequest buffer = fixture.keep(ReceiveRequest.into(region, 0, SIZE));
        PostReceive receive =
                shared == null ? queuePair.prepareReceive(buffer, buffer) : shared.prepareReceive(buffer, buffer);
        fixture.keep(List.of(region.buffer(0, SIZE), SHORT_TIMEOUT, QueuePairAttributes.none()));
        return new End(queuePair, region, fixture.keep(receive), fixture.keep(queue.preparePoll(8)));
    }

    private static Scenario.Action connectManually(Transport transport) {
        return (fixture, random) -> {
            List<End> ends = List.of(end(fixture, transport, random), end(fixture, transport, random));
            for (int at = 0; at < 2; at++) {
                End from = ends.get(at);
                End to = ends.get(1 - at);
                AddressHandle addressHandle = null;
                if (transport == Transport.UNRELIABLE_DATAGRAM) {
                    addressHandle = fixture.keep(from.queuePair.createAddressHandle(to.queuePair.address()));
                } else {
                    from.queuePair.connect(fixture.keep(to.queuePair.address()));
                }
                fixture.keep(new Flow(from, to, addressHandle));
            }
        };
    }

    private static void connectThroughManager(Fixture fixture, Random random) throws Exception {
        End client = end(fixture, Transport.RELIABLE_CONNECTED, random);
        End server = end(fixture, Transport.RELIABLE_CONNECTED, random);
        Listener listener = fixture.keep(Listener.bind(new InetSocketAddress(Testbed.HOST, 0)));
        Connection outgoing = fixture.keep(Connection.resolve(listener.address(), Testbed.TIMEOUT));
        outgoing.startConnect(client.queuePair, Testbed.options());
        fixture.keep(listener.awaitRequest(Testbed.TIMEOUT)).accept(server.queuePair, Testbed.options());
        Testbed.eventually(() -> outgoing.state() == Connection.State.ESTABLISHED);
        fixture.keep(List.of(new Flow(client, server, null), new Flow(server, client, null)));
    }

    private static SendRequest request(Fixture fixture, Flow flow, Random random) {
        MemoryRegion local = flow.from.region;
        long address = flow.to.region.address();
        int key = flow.to.region.remoteKey();
        IntSupplier length =
                () -> LENGTHS[random.nextInt(flow.addressHandle == null ? LENGTHS.length : LENGTHS.length - 1)];
        int kinds = switch (flow.from.queuePair.transport()) {
            case UNRELIABLE_DATAGRAM -> 2;
            case UNRELIABLE_CONNECTED -> 4;
            case RELIABLE_CONNECTED -> 7;
        };
        SendRequest request = switch (random.nextInt(kinds)) {
            case 0 -> SendRequest.send(local, 0, length.getAsInt());
            case 1 -> SendRequest.send(local, 8, 32).inline();
            case 2 -> SendRequest.write(local, 0, length.getAsInt(), address, key);
            case 3 ->
                SendRequest.write(local, 0, length.getAsInt(), address, key).immediate(1);
            case 4 -> SendRequest.read(local, 0, length.getAsInt(), address, key);
            case 5 -> SendRequest.fetchAndAdd(local, 0, address, key, 1);
            default -> SendRequest.compareAndSwap(local, 0, address, key, 0, 1);
        };
        return fixture.keep((flow.addressHandle == null ? request : request.to(flow.addressHandle)).signaled());
    }

    private static void post(Fixture fixture, Random random) throws IOException {
        Flow flow = fixture.any(Flow.class);
        flow.from.queuePair.postSend(request(fixture, flow, random));
    }

    private static void prepare(Fixture fixture, Random random) throws IOException {
        Flow flow = fixture.any(Flow.class);
        PostSend send = flow.from.queuePair.prepareSend(request(fixture, flow, random), request(fixture, flow, random));
        fixture.keep(List.of(send, send.request(1)));
        if (random.nextInt(50) == 0) {
            MemoryWindow window = fixture.any(MemoryWindow.class);
            int key = window.nextKey();
            fixture.keep(SendRequest.bind(window, key, flow.from.region, 0, 64, Access.REMOTE_READ));
            fixture.keep(SendRequest.invalidate(key));
        }
    }

    /** Reads and writes a view. That must be safe even if its region is closed and nothing else refers to it. */
    static void touchBuffer(Fixture fixture, Random random) {
        ByteBuffer view = fixture.any(ByteBuffer.class);
        int at = random.nextInt(view.capacity() + 1);
        if (at < view.limit() && !view.isReadOnly()) {
            view.put(at, (byte) (view.get(at) + 1));
        }
    }

    private static void pollOrWait(Fixture fixture, Random random) {
        PollCompletions poll = fixture.any(PollCompletions.class);
        CompletionQueue queue = fixture.any(CompletionQueue.class);
        switch (random.nextInt(200)) {
            case 0 -> fixture.await(() -> poll.await(HOUR));
            case 1 -> fixture.await(() -> queue.await(HOUR));
            case 2 -> fixture.await(() -> fixture.any(CompletionChannel.class).poll(HOUR));
            case 3 -> fixture.await(() -> fixture.any(Listener.class).awaitRequest(HOUR));
            case 4 -> fixture.await(() -> fixture.any(EventChannel.class).poll(HOUR));
            case 5 ->
                fixture.await(() -> {
                    fixture.any(Connection.class).awaitDisconnect(HOUR);
                    return null;
                });
            default -> poll.execute();
        }
    }

    private static void openEventChannel(Fixture fixture, Random random) throws Exception {
        end(fixture, Transport.RELIABLE_CONNECTED, random);
        EventChannel channel = fixture.keep(EventChannel.open());
        Listener listener = fixture.keep(channel.listen(new InetSocketAddress(Testbed.HOST, 0)));
        fixture.keep(channel.resolve(listener.address(), Testbed.TIMEOUT));
        fixture.stepsLeft.updateAndGet(steps -> 1 + steps / 10);
    }

    private static void resolve(Fixture fixture, Random random) throws Exception {
        Listener listener = fixture.any(Listener.class);
        // This throws if the listener is closed, and so keeps us from a port that another program may have.
        fixture.keep(listener.pollRequest(Duration.ZERO));
        fixture.keep(fixture.any(EventChannel.class).resolve(listener.address(), Testbed.TIMEOUT));
    }

    private static void handleEvent(Fixture fixture, Random random) throws Exception {
        ConnectionEvent event = fixture.any(EventChannel.class).poll();
        if (event == null) {
            pollOrWait(fixture, random);
            return;
        }
        Connection connection = fixture.keep(event.connection());
        if (event.type() == ConnectionEvent.Type.RESOLVED || event.type() == ConnectionEvent.Type.REQUESTED) {
            ProtectionDomain domain = fixture.any(ProtectionDomain.class);
            QueuePair queuePair = fixture.keep(domain.createQueuePair(fixture.any(CompletionQueue.class)));
            if (event.type() == ConnectionEvent.Type.RESOLVED) {
                fixture.keep(fixture.any(Listener.class).pollRequest(Duration.ZERO));
                connection.startConnect(queuePair, SHORT_TIMEOUT);
            } else {
                connection.startAccept(queuePair, SHORT_TIMEOUT);
            }
        }
    }
}
