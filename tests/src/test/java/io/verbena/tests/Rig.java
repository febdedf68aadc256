package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.verbena.Access;
import io.verbena.Connection;
import io.verbena.ConnectionOptions;
import io.verbena.Device;
import io.verbena.DeviceEvent;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.QueuePairOptions;
import io.verbena.Transport;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Objects;
import java.util.Queue;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;

/**
 * The device under test, and everything that a test opens on it. In the lab that is Soft-RoCE; elsewhere it is the
 * embedded device. A test that cannot get that device fails.
 */
final class Rig implements AfterEachCallback {
    static final boolean IN_LAB = Boolean.getBoolean("verbena.test.lab");
    static final String HOST = IN_LAB ? labSetting("RDMA_ADDR") : "127.0.0.1";
    static final String HOST6 = IN_LAB ? labSetting("RDMA_ADDR6") : "::1";
    static final String DEVICE = IN_LAB ? "rxe0" : Device.EMBEDDED;

    /** For what must happen. It is only ever reached by a failing test. */
    static final Duration PATIENCE = Duration.ofSeconds(60);

    /** For what must not happen. */
    static final Duration MOMENT = Duration.ofMillis(100);

    static final Access[] ALL_RIGHTS = {
        Access.LOCAL_WRITE, Access.REMOTE_WRITE, Access.REMOTE_READ, Access.REMOTE_ATOMIC
    };

    private static final Queue<Object> KEPT = new ConcurrentLinkedQueue<>();

    private final Deque<AutoCloseable> opened = new ArrayDeque<>();

    record Pair(Side client, Side server) {}

    static String labSetting(String name) {
        return Objects.requireNonNull(System.getenv(name), name + " is set by ./dev lab");
    }

    synchronized <T extends AutoCloseable> T own(T object) {
        opened.push(object);
        return object;
    }

    /** Saves from the garbage collector what a test leaves for its group to close. */
    static <T> T keep(T object) {
        KEPT.add(object);
        return object;
    }

    Device device() throws IOException {
        return own(Device.open(DEVICE));
    }

    Listener listener() throws IOException {
        return own(Listener.bind(new InetSocketAddress(HOST, 0)));
    }

    Connection resolve(String host, int port) throws Exception {
        return own(Connection.resolve(new InetSocketAddress(host, port), PATIENCE));
    }

    Side side() throws IOException {
        return side(QueuePairOptions.defaults());
    }

    Side side(QueuePairOptions options) throws IOException {
        return new Side(this, device(), options, null);
    }

    Pair pair() throws Exception {
        return join(side(), side());
    }

    Pair join(Side client, Side server) throws Exception {
        return join(client, server, options());
    }

    Pair join(Side client, Side server, ConnectionOptions options) throws Exception {
        try (Listener listener = listener()) {
            client.connection = resolve(HOST, listener.port());
            client.connection.startConnect(client.queuePair, options);
            server.connection = own(listener.awaitRequest(PATIENCE));
            server.connection.accept(server.queuePair, options);
            eventually(() -> client.connection.state() == Connection.State.ESTABLISHED);
        }
        assertThat(client.connection.device().name()).isEqualTo(DEVICE);
        return new Pair(client, server);
    }

    Side side(Transport transport) throws IOException {
        return side(QueuePairOptions.defaults().transport(transport));
    }

    /** Two sides that are connected with no connection manager. */
    Pair byHand(Transport transport) throws IOException {
        return byHand(side(transport), side(transport));
    }

    static Pair byHand(Side client, Side server) throws IOException {
        client.queuePair.connect(server.queuePair.address());
        server.queuePair.connect(client.queuePair.address());
        return new Pair(client, server);
    }

    Events events() throws IOException {
        var events = new Events();
        own(device().onEvent(events.arrived::add));
        return events;
    }

    /** A device's asynchronous events, from when this was made. */
    static final class Events {
        final BlockingQueue<DeviceEvent> arrived = new LinkedBlockingQueue<>();

        /** Skips events of other types. */
        DeviceEvent await(DeviceEvent.Type type) throws InterruptedException {
            while (true) {
                DeviceEvent event = arrived.poll(PATIENCE.toSeconds(), TimeUnit.SECONDS);
                assertThat(event).as("an event of type %s", type).isNotNull();
                if (event.type() == type) {
                    return event;
                }
            }
        }

        void assertNone(DeviceEvent.Type type) throws InterruptedException {
            Thread.sleep(MOMENT.toMillis());
            assertThat(arrived).extracting(DeviceEvent::type).doesNotContain(type);
        }
    }

    static ConnectionOptions options() {
        return ConnectionOptions.defaults().timeout(PATIENCE);
    }

    static void eventually(Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + PATIENCE.toNanos();
        while (!condition.call()) {
            assertThat(deadline - System.nanoTime())
                    .as("time left for the condition")
                    .isPositive();
            Thread.sleep(1);
        }
    }

    static <T> Future<T> inBackground(Callable<T> task) {
        var future = new FutureTask<>(task);
        Thread thread = new Thread(future);
        thread.setDaemon(true);
        thread.start();
        return future;
    }

    static <T> T resultOf(Future<T> future) throws Exception {
        return future.get(PATIENCE.toSeconds(), TimeUnit.SECONDS);
    }

    static byte[] randomBytes(int length) {
        byte[] bytes = new byte[length];
        new Random(length).nextBytes(bytes);
        return bytes;
    }

    static void assertRefused(ThrowingCallable call, Class<? extends Throwable> type, String... words) {
        assertThatThrownBy(call).isInstanceOf(type).hasMessageContainingAll(words);
    }

    static byte[] read(MemoryRegion region, long offset, int length) {
        byte[] bytes = new byte[length];
        region.get(offset, bytes);
        return bytes;
    }

    synchronized void closeAll() throws Exception {
        while (!opened.isEmpty()) {
            opened.pop().close();
        }
    }

    @Override
    public void afterEach(ExtensionContext context) throws Exception {
        closeAll();
        KEPT.clear();
    }
}
