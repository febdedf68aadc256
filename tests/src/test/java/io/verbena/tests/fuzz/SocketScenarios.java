package io.verbena.tests.fuzz;

import io.verbena.tests.support.SocketKind;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.io.InputStream;
import java.net.Socket;
import java.net.SocketAddress;
import java.net.StandardSocketOptions;
import java.nio.ByteBuffer;
import java.nio.channels.ClosedByInterruptException;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.channels.spi.SelectorProvider;
import java.util.List;
import java.util.Random;
import java.util.stream.Stream;

/** Scenarios for sockets. {@link ReflectiveCaller} skips the JDK's methods, so every call to make is listed here. */
final class SocketScenarios {
    private static final int[] LENGTHS = {0, 1, 64, 221, 5000, Testbed.IN_LAB ? 9000 : 300_000};

    private record Server(Selector selector, ServerSocketChannel channel, SocketAddress address) {}

    /** A channel that the worker threads may call, since it never blocks. */
    private record NonBlocking(SocketChannel channel) {}

    /** A channel and a selector that may block for long, so they are used through {@link Fixture#await}. */
    private record Blocking(SocketChannel channel, Selector selector) {}

    static final List<Scenario> ALL = Stream.of(SocketKind.RDMA, SocketKind.OURS_ON_TCP)
            .limit(Testbed.IN_LAB ? 1 : 2)
            .map(kind -> new Scenario(
                    "sockets, " + kind,
                    Oracle.Contract.JDK_SOCKETS,
                    (fixture, random) -> setUp(kind, fixture),
                    List.of(
                            SocketScenarios::readOrWrite,
                            SocketScenarios::readOrWrite,
                            SocketScenarios::stream,
                            SocketScenarios::select,
                            SocketScenarios::manage)))
            .toList();

    private SocketScenarios() {}

    private static void setUp(SocketKind kind, Fixture fixture) throws Exception {
        SelectorProvider provider = kind.provider();
        ServerSocketChannel listening =
                fixture.keep(provider.openServerSocketChannel()).bind(SocketKind.ANY_PORT);
        var server = new Server(fixture.keep(provider.openSelector()), listening, listening.getLocalAddress());
        try {
            fixture.keep(kind.clients().createSocket()).connect(server.address);
            fixture.any(Socket.class).setSoTimeout(1);
            SocketChannel blocking = fixture.keep(provider.openSocketChannel());
            blocking.connect(server.address);
            fixture.keep(List.of(server, new Blocking(blocking, fixture.keep(provider.openSelector()))));
            registerNonBlocking(fixture, listening.accept());
            registerNonBlocking(fixture, listening.accept());
        } catch (ClosedByInterruptException e) {
            throw new InterruptedException();
        }
        listening.configureBlocking(false).register(server.selector, SelectionKey.OP_ACCEPT);
    }

    private static void registerNonBlocking(Fixture fixture, SocketChannel channel) throws IOException {
        fixture.keep(channel).configureBlocking(false);
        fixture.keep(new NonBlocking(channel));
        channel.register(fixture.any(Server.class).selector, SelectionKey.OP_READ | SelectionKey.OP_CONNECT);
    }

    private static ByteBuffer buffer(Random random) {
        return ByteBuffer.allocate(LENGTHS[random.nextInt(LENGTHS.length)]);
    }

    private static void readOrWrite(Fixture fixture, Random random) throws IOException {
        SocketChannel channel = fixture.any(NonBlocking.class).channel;
        switch (random.nextInt(4)) {
            case 0 -> channel.read(buffer(random));
            case 1 -> channel.write(buffer(random));
            case 2 -> channel.read(new ByteBuffer[] {buffer(random), buffer(random)});
            default -> channel.write(new ByteBuffer[] {buffer(random), buffer(random)});
        }
    }

    private static void stream(Fixture fixture, Random random) throws IOException {
        InputStream input = fixture.any(Socket.class).getInputStream();
        if (input.available() > 0 || random.nextInt(50) == 0) {
            input.read(buffer(random).array());
        }
    }

    private static void select(Fixture fixture, Random random) throws IOException {
        Selector selector = fixture.any(Server.class).selector;
        switch (random.nextInt(4)) {
            case 0 -> selector.wakeup();
            case 1 -> selector.selectNow();
            default -> selector.selectNow(key -> key.interestOps(key.channel().validOps() & random.nextInt()));
        }
    }

    private static void manage(Fixture fixture, Random random) throws Exception {
        Server server = fixture.any(Server.class);
        Blocking blocking = fixture.any(Blocking.class);
        SocketChannel channel = fixture.any(SocketChannel.class);
        switch (random.nextInt((int) (10 / fixture.reflectiveShare))) {
            case 0 -> fixture.await(() -> blocking.channel.read(ByteBuffer.allocate(1 << 16)));
            case 1 -> fixture.await(() -> blocking.channel.write(ByteBuffer.allocate(1 << 21)));
            case 2 -> fixture.await(blocking.selector::select);
            case 3 -> channel.shutdownInput();
            case 4 -> channel.shutdownOutput();
            case 5 ->
                channel.setOption(StandardSocketOptions.SO_LINGER, 0)
                        .setOption(StandardSocketOptions.SO_KEEPALIVE, true);
            case 6 -> channel.close();
            case 7 -> fixture.any(Socket.class).close();
            case 8 ->
                fixture.any(NonBlocking.class)
                        .channel
                        .register(blocking.selector, SelectionKey.OP_WRITE)
                        .cancel();
            case 9 -> {
                // This throws if the listener is closed, and so keeps us from a port that another program may have.
                SocketChannel accepted = server.channel.accept();
                SocketChannel next =
                        accepted != null ? accepted : server.channel.provider().openSocketChannel();
                next.configureBlocking(false);
                if (accepted == null) {
                    fixture.keep(next).connect(server.address);
                }
                registerNonBlocking(fixture, next);
            }
            default -> fixture.any(NonBlocking.class).channel.finishConnect();
        }
    }
}
