package io.verbena.tests.fuzz;

import io.verbena.tests.support.SocketKind;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.io.InputStream;
import java.net.Socket;
import java.net.SocketAddress;
import java.net.SocketTimeoutException;
import java.net.StandardSocketOptions;
import java.nio.ByteBuffer;
import java.nio.channels.CancelledKeyException;
import java.nio.channels.ClosedByInterruptException;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.ClosedSelectorException;
import java.nio.channels.NotYetConnectedException;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.channels.spi.SelectorProvider;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.stream.Stream;

/** Scenes of the sockets layer, for {@link RandomCalls}. Their methods are the JDK's, so every call is listed here. */
final class SocketScenarios {
    private static final int[] LENGTHS = {0, 1, 64, 221, 5000, Testbed.IN_LAB ? 9000 : 300_000};

    /** The JDK's refusals have no messages. */
    private static final List<Class<? extends Exception>> DOCUMENTED = List.of(
            ClosedChannelException.class,
            ClosedSelectorException.class,
            CancelledKeyException.class,
            NotYetConnectedException.class,
            SocketTimeoutException.class);

    /** The players use what never blocks for long, and sleepers use the rest. */
    private record Stage(Selector selector, ServerSocketChannel server, SocketAddress address) {}

    private record Eager(SocketChannel channel) {}

    private record Patient(SocketChannel channel, Selector selector) {}

    static final List<Scenario> ALL = Stream.of(SocketKind.RDMA, SocketKind.OURS_ON_TCP)
            .limit(Testbed.IN_LAB ? 1 : 2)
            .map(kind -> new Scenario(
                    "sockets, " + kind,
                    (scene, random) -> setUp(kind, scene),
                    Stream.<Scenario.Action>of(
                                    SocketScenarios::move,
                                    SocketScenarios::move,
                                    SocketScenarios::stream,
                                    SocketScenarios::select,
                                    SocketScenarios::chore)
                            .map(SocketScenarios::lenient)
                            .toList()))
            .toList();

    private SocketScenarios() {}

    private static Scenario.Action lenient(Scenario.Action action) {
        return (scene, random) -> leniently(() -> {
            action.run(scene, random);
            return null;
        });
    }

    private static Object leniently(Callable<?> call) throws Exception {
        try {
            call.call();
        } catch (IOException | IllegalStateException e) {
            if (DOCUMENTED.stream().noneMatch(type -> type.isInstance(e))) {
                throw e;
            }
        }
        return null;
    }

    private static void setUp(SocketKind kind, Fixture scene) throws Exception {
        SelectorProvider provider = kind.provider();
        ServerSocketChannel server =
                scene.keep(provider.openServerSocketChannel()).bind(SocketKind.ANY_PORT);
        var stage = new Stage(scene.keep(provider.openSelector()), server, server.getLocalAddress());
        try {
            scene.keep(kind.clients().createSocket()).connect(stage.address);
            scene.any(Socket.class).setSoTimeout(1);
            SocketChannel patient = scene.keep(provider.openSocketChannel());
            patient.connect(stage.address);
            scene.keep(List.of(stage, new Patient(patient, scene.keep(provider.openSelector()))));
            enlist(scene, server.accept());
            enlist(scene, server.accept());
        } catch (ClosedByInterruptException e) {
            throw new InterruptedException();
        }
        server.configureBlocking(false).register(stage.selector, SelectionKey.OP_ACCEPT);
    }

    private static void enlist(Fixture scene, SocketChannel channel) throws IOException {
        scene.keep(channel).configureBlocking(false);
        scene.keep(new Eager(channel));
        channel.register(scene.any(Stage.class).selector, SelectionKey.OP_READ | SelectionKey.OP_CONNECT);
    }

    private static ByteBuffer buffer(Random random) {
        return ByteBuffer.allocate(LENGTHS[random.nextInt(LENGTHS.length)]);
    }

    private static void move(Fixture scene, Random random) throws IOException {
        SocketChannel channel = scene.any(Eager.class).channel;
        switch (random.nextInt(4)) {
            case 0 -> channel.read(buffer(random));
            case 1 -> channel.write(buffer(random));
            case 2 -> channel.read(new ByteBuffer[] {buffer(random), buffer(random)});
            default -> channel.write(new ByteBuffer[] {buffer(random), buffer(random)});
        }
    }

    private static void stream(Fixture scene, Random random) throws IOException {
        InputStream input = scene.any(Socket.class).getInputStream();
        if (input.available() > 0 || random.nextInt(50) == 0) {
            input.read(buffer(random).array());
        }
    }

    private static void select(Fixture scene, Random random) throws IOException {
        Selector selector = scene.any(Stage.class).selector;
        switch (random.nextInt(4)) {
            case 0 -> selector.wakeup();
            case 1 -> selector.selectNow();
            default -> selector.selectNow(key -> key.interestOps(key.channel().validOps() & random.nextInt()));
        }
    }

    private static void chore(Fixture scene, Random random) throws Exception {
        Stage stage = scene.any(Stage.class);
        Patient patient = scene.any(Patient.class);
        SocketChannel channel = scene.any(SocketChannel.class);
        switch (random.nextInt((int) (10 / scene.mischief))) {
            case 0 -> scene.await(() -> leniently(() -> patient.channel.read(ByteBuffer.allocate(1 << 16))));
            case 1 -> scene.await(() -> leniently(() -> patient.channel.write(ByteBuffer.allocate(1 << 21))));
            case 2 -> scene.await(() -> leniently(patient.selector::select));
            case 3 -> channel.shutdownInput();
            case 4 -> channel.shutdownOutput();
            case 5 ->
                channel.setOption(StandardSocketOptions.SO_LINGER, 0)
                        .setOption(StandardSocketOptions.SO_KEEPALIVE, true);
            case 6 -> channel.close();
            case 7 -> scene.any(Socket.class).close();
            case 8 ->
                scene.any(Eager.class)
                        .channel
                        .register(patient.selector, SelectionKey.OP_WRITE)
                        .cancel();
            case 9 -> {
                // This throws if it is closed, and its port may then be another program's.
                SocketChannel accepted = stage.server.accept();
                SocketChannel next =
                        accepted != null ? accepted : stage.server.provider().openSocketChannel();
                next.configureBlocking(false);
                if (accepted == null) {
                    scene.keep(next).connect(stage.address);
                }
                enlist(scene, next);
            }
            default -> scene.any(Eager.class).channel.finishConnect();
        }
    }
}
