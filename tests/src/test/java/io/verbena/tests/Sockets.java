package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.verbena.RdmaSockets;
import io.verbena.SocketRules;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.channels.spi.SelectorProvider;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import javax.net.ServerSocketFactory;
import javax.net.SocketFactory;

/** The sockets under test. The JDK's own are the oracle for the other two. */
enum Sockets {
    JDK(null),
    RDMA(RdmaSockets.withoutTcpFallback().connectTimeout(Rig.PATIENCE)),
    /** Ours, where no rule matches. */
    OURS_ON_TCP(RdmaSockets.withTcpFallback().rules(SocketRules.parse("")));

    static final InetSocketAddress ANY_PORT = new InetSocketAddress(Rig.HOST, 0);

    private final RdmaSockets ours;

    record Pair<T>(T client, T server) {}

    Sockets(RdmaSockets ours) {
        this.ours = ours;
    }

    /** TCP is the same in the lab, where it would only take time. */
    static List<Sockets> here() {
        return Rig.IN_LAB ? List.of(RDMA) : List.of(values());
    }

    Optional<String> device() {
        return this == RDMA ? Optional.of(Rig.DEVICE) : Optional.empty();
    }

    SocketFactory clients() {
        return ours == null ? SocketFactory.getDefault() : ours.socketFactory();
    }

    ServerSocketFactory servers() {
        return ours == null ? ServerSocketFactory.getDefault() : ours.serverSocketFactory();
    }

    SelectorProvider provider() throws IOException {
        return ours == null ? SelectorProvider.provider() : ours.selectorProvider();
    }

    ServerSocket server(Rig rig) throws IOException {
        return rig.own(servers().createServerSocket(0, 0, ANY_PORT.getAddress()));
    }

    ServerSocketChannel serverChannel(Rig rig) throws IOException {
        return rig.own(provider().openServerSocketChannel()).bind(ANY_PORT);
    }

    SocketChannel channel(Rig rig) throws IOException {
        return rig.own(provider().openSocketChannel());
    }

    InetSocketAddress vacantAddress(Rig rig) throws IOException {
        try (ServerSocket server = server(rig)) {
            return (InetSocketAddress) server.getLocalSocketAddress();
        }
    }

    Pair<Socket> sockets(Rig rig) throws IOException {
        try (ServerSocket server = server(rig)) {
            Socket client = rig.own(clients().createSocket(Rig.HOST, server.getLocalPort()));
            assertThat(RdmaSockets.deviceOf(client)).isEqualTo(device());
            return new Pair<>(client, rig.own(server.accept()));
        }
    }

    Pair<SocketChannel> channels(Rig rig) throws IOException {
        try (ServerSocketChannel server = serverChannel(rig)) {
            SocketChannel client = channel(rig);
            client.connect(server.getLocalAddress());
            assertThat(RdmaSockets.deviceOf(client)).isEqualTo(device());
            return new Pair<>(client, rig.own(server.accept()));
        }
    }

    /** Writes until the channel has taken nothing for a moment, and returns how much it took. */
    static long fill(SocketChannel channel) throws Exception {
        channel.configureBlocking(false);
        ByteBuffer bytes = ByteBuffer.allocateDirect(1 << 16);
        long total = 0;
        for (int refusals = 0; refusals < 3; ) {
            int count = channel.write(bytes.clear());
            total += count;
            refusals = count == 0 ? refusals + 1 : 0;
            Thread.sleep(count == 0 ? Rig.MOMENT.toMillis() : 0);
        }
        return total;
    }

    /** Starts a call on a thread of its own, and returns once it has been blocked for a moment. */
    static <T> Blocked<T> blocked(Callable<T> call) throws Exception {
        var task = new FutureTask<>(call);
        var thread = new Thread(task);
        thread.setDaemon(true);
        thread.start();
        Thread.sleep(Rig.MOMENT.toMillis());
        assertThat(task).isNotDone();
        return new Blocked<>(thread, task);
    }

    record Blocked<T>(Thread thread, Future<T> outcome) {
        T result() throws Exception {
            return Rig.resultOf(outcome);
        }

        void assertFailsWith(Class<? extends Throwable> type) {
            assertThatThrownBy(this::result).hasCauseInstanceOf(type);
        }
    }
}
