package io.verbena.tests.support;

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

/** The kinds of socket under test. The JDK's own are the reference for the other two. */
public enum SocketKind {
    JDK(null),
    RDMA(RdmaSockets.withoutTcpFallback().connectTimeout(Testbed.TIMEOUT)),
    /** Verbena's sockets with no matching rule, which therefore use TCP. */
    OURS_ON_TCP(RdmaSockets.withTcpFallback().rules(SocketRules.parse("")));

    public static final InetSocketAddress ANY_PORT = new InetSocketAddress(Testbed.HOST, 0);

    private final RdmaSockets ours;

    /** Both ends of a connection. */
    public record Pair<T>(T client, T server) {}

    SocketKind(RdmaSockets ours) {
        this.ours = ours;
    }

    /** The kinds to test on this machine. The lab leaves out TCP, which is the same there and only takes time. */
    public static List<SocketKind> underTest() {
        return Testbed.IN_LAB ? List.of(RDMA) : List.of(values());
    }

    /** What {@link RdmaSockets#deviceOf} should answer for this kind. */
    public Optional<String> device() {
        return this == RDMA ? Optional.of(Testbed.DEVICE) : Optional.empty();
    }

    /** This kind's factory of client sockets. */
    public SocketFactory clients() {
        return ours == null ? SocketFactory.getDefault() : ours.socketFactory();
    }

    /** This kind's factory of server sockets. */
    public ServerSocketFactory servers() {
        return ours == null ? ServerSocketFactory.getDefault() : ours.serverSocketFactory();
    }

    /** This kind's provider of channels and selectors. */
    public SelectorProvider provider() throws IOException {
        return ours == null ? SelectorProvider.provider() : ours.selectorProvider();
    }

    /** Opens a server socket on a free port. */
    public ServerSocket server(Testbed testbed) throws IOException {
        return testbed.own(servers().createServerSocket(0, 0, ANY_PORT.getAddress()));
    }

    /** Opens a server channel on a free port. */
    public ServerSocketChannel serverChannel(Testbed testbed) throws IOException {
        return testbed.own(provider().openServerSocketChannel()).bind(ANY_PORT);
    }

    /** Opens a channel that is not yet connected. */
    public SocketChannel channel(Testbed testbed) throws IOException {
        return testbed.own(provider().openSocketChannel());
    }

    /** Returns an address on which nothing listens. */
    public InetSocketAddress vacantAddress(Testbed testbed) throws IOException {
        try (ServerSocket server = server(testbed)) {
            return (InetSocketAddress) server.getLocalSocketAddress();
        }
    }

    /** Connects two sockets. */
    public Pair<Socket> sockets(Testbed testbed) throws IOException {
        try (ServerSocket server = server(testbed)) {
            Socket client = testbed.own(clients().createSocket(Testbed.HOST, server.getLocalPort()));
            assertThat(RdmaSockets.deviceOf(client)).isEqualTo(device());
            return new Pair<>(client, testbed.own(server.accept()));
        }
    }

    /** Connects two channels, in blocking mode. */
    public Pair<SocketChannel> channels(Testbed testbed) throws IOException {
        try (ServerSocketChannel server = serverChannel(testbed)) {
            SocketChannel client = channel(testbed);
            client.connect(server.getLocalAddress());
            assertThat(RdmaSockets.deviceOf(client)).isEqualTo(device());
            return new Pair<>(client, testbed.own(server.accept()));
        }
    }

    /** Writes until the channel has taken nothing for a moment, and returns how much it took. */
    public static long fill(SocketChannel channel) throws Exception {
        channel.configureBlocking(false);
        ByteBuffer bytes = ByteBuffer.allocateDirect(1 << 16);
        long total = 0;
        for (int refusals = 0; refusals < 3; ) {
            int count = channel.write(bytes.clear());
            total += count;
            refusals = count == 0 ? refusals + 1 : 0;
            Thread.sleep(count == 0 ? Testbed.SHORT_WAIT.toMillis() : 0);
        }
        return total;
    }

    /** Starts a call on a thread of its own, and returns once it has been blocked for a moment. */
    public static <T> Blocked<T> blocked(Callable<T> call) throws Exception {
        var task = new FutureTask<>(call);
        var thread = new Thread(task);
        thread.setDaemon(true);
        thread.start();
        Thread.sleep(Testbed.SHORT_WAIT.toMillis());
        assertThat(task).isNotDone();
        return new Blocked<>(thread, task);
    }

    /** A call that is blocked on a thread of its own. */
    public record Blocked<T>(Thread thread, Future<T> outcome) {
        /** Waits for the call to return. */
        public T result() throws Exception {
            return Testbed.resultOf(outcome);
        }

        /** Waits for the call to throw this type. */
        public void assertFailsWith(Class<? extends Throwable> type) {
            assertThatThrownBy(this::result).hasCauseInstanceOf(type);
        }
    }
}
