package io.verbena.tests.support;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.verbena.Access;
import io.verbena.Capability;
import io.verbena.CompletionStatus;
import io.verbena.Connection;
import io.verbena.ConnectionOptions;
import io.verbena.Device;
import io.verbena.DeviceEvent;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.QueuePairOptions;
import io.verbena.Transport;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Map;
import java.util.Objects;
import java.util.Queue;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Assumptions;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;

/**
 * Opens objects on the device under test, and closes them after each test. In the lab the device is Soft-RoCE or
 * Soft-iWARP; elsewhere it is the embedded one. A test that cannot get that device fails.
 */
public final class Testbed implements AfterEachCallback {
    public static final boolean IN_LAB = Boolean.getBoolean("verbena.test.lab");
    public static final String HOST = IN_LAB ? labSetting("RDMA_ADDR") : "127.0.0.1";
    public static final String HOST6 = IN_LAB ? labSetting("RDMA_ADDR6") : "::1";
    public static final String DEVICE = IN_LAB ? labSetting("RDMA_DEVICE") : Device.EMBEDDED;

    /** On iWARP a send or a write completes when TCP has taken it, so the peer cannot fail it. */
    public static final boolean IS_IWARP = DEVICE.startsWith("siw");

    public static final boolean IS_SOFT_ROCE = DEVICE.startsWith("rxe");

    /** The status of a request whose access the peer refuses. Soft-iWARP only ends the connection. */
    public static final CompletionStatus REFUSED_ACCESS =
            IS_IWARP ? CompletionStatus.FLUSHED : CompletionStatus.REMOTE_ACCESS_ERROR;

    /** How an endpoint names that. */
    public static final String REFUSED_TOKEN = IS_IWARP
            ? "ended because the peer left"
            : "refused an access to its memory: the token is stale, altered or out of range";

    /** How long to wait for what must happen. Only a failing test waits that long. */
    public static final Duration TIMEOUT = Duration.ofSeconds(Long.getLong("verbena.test.timeoutSeconds", 60));

    /** How long to watch for what must not happen. */
    public static final Duration SHORT_WAIT = Duration.ofMillis(100);

    /** For a wait that something other than its timeout must end. */
    public static final Duration HOUR = Duration.ofHours(1);

    private static final Queue<Object> REACHABLE = new ConcurrentLinkedQueue<>();

    /** Opening a device takes a descriptor, which some tests leave none of. */
    private static final Map<Capability, Boolean> SUPPORTED = new ConcurrentHashMap<>();

    private final Deque<AutoCloseable> opened = new ArrayDeque<>();

    /** Both sides of a connection. */
    public record Pair(Side client, Side server) {}

    /** Reads an environment variable that the lab sets. */
    public static String labSetting(String name) {
        return Objects.requireNonNull(System.getenv(name), name + " is set by ./dev lab");
    }

    /** Returns whether the device under test reports a capability. */
    public static boolean supports(Capability capability) {
        return SUPPORTED.computeIfAbsent(capability, Testbed::askDevice);
    }

    private static boolean askDevice(Capability capability) {
        try (Device device = Device.open(DEVICE)) {
            return device.supports(capability);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** Skips the rest of the test, and says so, if the device under test reports that it lacks one of these. */
    public static void needs(Capability... capabilities) {
        for (Capability capability : capabilities) {
            if (!supports(capability)) {
                Assumptions.abort(DEVICE + " reports no " + capability);
            }
        }
    }

    /** Returns local write, and every remote right that the device under test has. */
    public static Access[] allRights() {
        return supports(Capability.ATOMICS)
                ? new Access[] {Access.LOCAL_WRITE, Access.REMOTE_WRITE, Access.REMOTE_READ, Access.REMOTE_ATOMIC}
                : new Access[] {Access.LOCAL_WRITE, Access.REMOTE_WRITE, Access.REMOTE_READ};
    }

    /** Closes the object after the test. The last one to be opened closes first. */
    public synchronized <T extends AutoCloseable> T own(T object) {
        opened.push(object);
        return object;
    }

    /** Keeps an object reachable until the test ends, so that the garbage collector does not close it. */
    public static <T> T keepReachable(T object) {
        REACHABLE.add(object);
        return object;
    }

    /** Opens the device under test. */
    public Device device() throws IOException {
        return own(Device.open(DEVICE));
    }

    /** Listens on a free port of the device under test. */
    public Listener listener() throws IOException {
        needs(Capability.RELIABLE_CONNECTIONS);
        return own(Listener.bind(new InetSocketAddress(HOST, 0)));
    }

    /** Resolves an address, and returns a connection that is ready to connect. */
    public Connection resolve(String host, int port) throws Exception {
        needs(Capability.RELIABLE_CONNECTIONS);
        return own(Connection.resolve(new InetSocketAddress(host, port), TIMEOUT));
    }

    /** Opens a side with a reliable queue pair that is not yet connected. */
    public Side side() throws IOException {
        return side(QueuePairOptions.defaults());
    }

    /** Opens a side whose queue pair has these options. */
    public Side side(QueuePairOptions options) throws IOException {
        return new Side(this, device(), options, null);
    }

    /** Opens two sides, and connects them through the connection manager. */
    public Pair pair() throws Exception {
        return join(side(), side());
    }

    /** Connects two sides through the connection manager. */
    public Pair join(Side client, Side server) throws Exception {
        return join(client, server, options());
    }

    /** Connects two sides through the connection manager, with these options on both. */
    public Pair join(Side client, Side server, ConnectionOptions options) throws Exception {
        try (Listener listener = listener()) {
            client.connection = resolve(HOST, listener.port());
            client.connection.startConnect(client.queuePair, options);
            server.connection = own(listener.awaitRequest(TIMEOUT));
            server.connection.accept(server.queuePair, options);
            eventually(() -> client.connection.state() == Connection.State.ESTABLISHED);
        }
        assertThat(client.connection.device().name()).isEqualTo(DEVICE);
        return new Pair(client, server);
    }

    /** Opens a side whose queue pair has this transport. */
    public Side side(Transport transport) throws IOException {
        return side(QueuePairOptions.defaults().transport(transport));
    }

    /** Opens two sides, and connects them with no connection manager. */
    public Pair byHand(Transport transport) throws IOException {
        return byHand(side(transport), side(transport));
    }

    /** Connects two sides by giving each queue pair the other's address. */
    public static Pair byHand(Side client, Side server) throws IOException {
        needs(Capability.MANUAL_CONNECTIONS);
        client.queuePair.connect(server.queuePair.address());
        server.queuePair.connect(client.queuePair.address());
        return new Pair(client, server);
    }

    /** Starts to record the device's asynchronous events. */
    public Events events() throws IOException {
        var events = new Events();
        own(device().onEvent(events.arrived::add));
        return events;
    }

    /** A device's asynchronous events, from when this was made. */
    public static final class Events {
        public final BlockingQueue<DeviceEvent> arrived = new LinkedBlockingQueue<>();

        /** Skips events of other types. */
        public DeviceEvent await(DeviceEvent.Type type) throws InterruptedException {
            while (true) {
                DeviceEvent event = arrived.poll(TIMEOUT.toSeconds(), TimeUnit.SECONDS);
                assertThat(event).as("an event of type %s", type).isNotNull();
                if (event.type() == type) {
                    return event;
                }
            }
        }

        /** Checks, after a short while, that no event of this type has arrived. */
        public void assertNone(DeviceEvent.Type type) throws InterruptedException {
            Thread.sleep(SHORT_WAIT.toMillis());
            assertThat(arrived).extracting(DeviceEvent::type).doesNotContain(type);
        }
    }

    /** Connection options with a timeout that a busy machine does not reach. */
    public static ConnectionOptions options() {
        return ConnectionOptions.defaults().timeout(TIMEOUT);
    }

    /** Waits until the condition holds, and fails if that takes too long. */
    public static void eventually(Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + TIMEOUT.toNanos();
        while (!condition.call()) {
            assertThat(deadline - System.nanoTime())
                    .as("time left for the condition")
                    .isPositive();
            Thread.sleep(1);
        }
    }

    /** Waits until the kernel's connection manager has a listener on this port. It works only in the lab. */
    public static void awaitListener(int port) throws Exception {
        eventually(() -> Program.run(0, "rdma resource show cm_id").matches("(?s).*LISTEN[^\n]*:" + port + "\\b.*"));
    }

    /** Runs a task on a daemon thread of its own. */
    public static <T> Future<T> inBackground(Callable<T> task) {
        var future = new FutureTask<>(task);
        Thread thread = new Thread(future);
        thread.setDaemon(true);
        thread.start();
        return future;
    }

    /** Waits for a future, and fails if that takes too long. */
    public static <T> T resultOf(Future<T> future) throws Exception {
        return future.get(TIMEOUT.toSeconds(), TimeUnit.SECONDS);
    }

    /** Returns random bytes, which are the same whenever the length is the same. */
    public static byte[] randomBytes(int length) {
        byte[] bytes = new byte[length];
        new Random(length).nextBytes(bytes);
        return bytes;
    }

    /** Checks that a call throws this type, with a message that has these words. */
    public static void assertRefused(ThrowingCallable call, Class<? extends Throwable> type, String... words) {
        assertThatThrownBy(call).isInstanceOf(type).hasMessageContainingAll(words);
    }

    /** Copies bytes out of a region. */
    public static byte[] read(MemoryRegion region, long offset, int length) {
        byte[] bytes = new byte[length];
        region.get(offset, bytes);
        return bytes;
    }

    /** Closes now all that would be closed after the test. */
    public synchronized void closeAll() throws Exception {
        while (!opened.isEmpty()) {
            opened.pop().close();
        }
    }

    @Override
    public void afterEach(ExtensionContext context) throws Exception {
        closeAll();
        REACHABLE.clear();
    }
}
