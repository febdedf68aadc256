package io.verbena;

import io.verbena.internal.jni.Abi;
import io.verbena.internal.jni.Native;
import io.verbena.internal.jni.NativeLibrary;
import io.verbena.internal.util.Addresses;
import io.verbena.internal.util.Reclaimer;
import io.verbena.internal.wait.Deadlines;
import io.verbena.internal.wait.Waits;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/**
 * One side of a connection ({@code rdma_cm_id}). It joins a {@link QueuePair} to the peer's; data goes through that.
 *
 * <p>A client {@linkplain #resolve(String, int) resolves} the server's address, which picks the {@link #device()}. It
 * makes a queue pair there, posts receives and {@linkplain #connect connects}. A server gets its side from a {@link
 * Listener}, does the same and {@linkplain #accept accepts}. {@link EventChannel} offers these steps without blocking.
 *
 * <p>When either side disconnects, closes or dies, both queue pairs enter {@link QueuePair.State#ERROR} and their
 * posted requests complete as {@link CompletionStatus#FLUSHED}, with no call needed. A request that fails
 * does not end the connection: disconnect, so that the peer hears of it. Threads may share a connection.
 */
public final class Connection implements AutoCloseable {
    /** Where a connection is in its life. It only moves down this list. */
    public enum State {
        /** The route to the server is being found. */
        RESOLVING,
        /** The route is known, and this side may connect. */
        RESOLVED,
        /** A peer has asked to connect, and this side may accept or reject. */
        REQUESTED,
        /** The handshake is under way. */
        CONNECTING,
        /** The queue pairs are joined. */
        ESTABLISHED,
        /** This side has ended it, or the peer has after it was established. */
        DISCONNECTED,
        /** It could not be made, or its device has gone; {@link Connection#failure()} says why. */
        FAILED
    }

    final long handle;
    private final EventRegistry registry;
    private final long token;
    private final Device device;
    private final InetSocketAddress localAddress;
    private final InetSocketAddress remoteAddress;
    private final Reclaimer reclaimer;

    /** The queue pairs that depend on this connection. It is not reclaimed while one is open. */
    private final Set<Reclaimer> users = ConcurrentHashMap.newKeySet();

    @SuppressWarnings("unused") // It keeps the queue pair from being reclaimed.
    private volatile @Nullable QueuePair joined;

    private Connection(long handle, EventRegistry registry, long token) throws RdmaException {
        this.handle = handle;
        this.registry = registry;
        this.token = token;
        this.localAddress = Addresses.parse(Native.connectionAddress(handle, false));
        this.remoteAddress = Addresses.parse(Native.connectionAddress(handle, true));
        this.device = new Device(Native.openDeviceOf(handle));
        reclaimer = new Reclaimer(this, "A connection", handle).deferWhile(isInUse(handle, users));
    }

    private static BooleanSupplier isInUse(long handle, Set<Reclaimer> users) {
        return () -> users.stream().anyMatch(Reclaimer::isOpen) && !hasEnded(handle);
    }

    /** Keeps it from being reclaimed while a queue pair is open. */
    void retainFor(QueuePair queuePair) {
        users.removeIf(user -> !user.isOpen());
        users.add(queuePair.reclaimer);
    }

    static Connection adopt(long handle, EventRegistry registry, long token) throws RdmaException {
        try {
            return new Connection(handle, registry, token);
        } catch (RdmaException | RuntimeException e) {
            Native.close(handle);
            throw e;
        }
    }

    /** As {@link #resolve(InetSocketAddress, Duration)}, for a host name or an IP address, within 10 seconds. */
    public static Connection resolve(String host, int port) throws RdmaException, InterruptedException {
        return resolve(InetSocketAddress.createUnresolved(host, port), ConnectionOptions.DEFAULT_TIMEOUT);
    }

    /**
     * Finds the device and the route that lead to a server ({@code rdma_resolve_addr}, {@code rdma_resolve_route}). The
     * server hears nothing until {@link #connect}.
     *
     * <p>An address that an RDMA interface owns or routes to gets that device. Loopback, and any other address of this
     * host, gets the embedded one. An unresolved address is looked up, and the first result that has a device is used.
     *
     * @return a connection in the state {@link State#RESOLVED}
     * @throws NoRdmaRouteException if no device leads there; its message lists the addresses that would work
     * @throws RdmaTimeoutException if the time runs out
     */
    public static Connection resolve(InetSocketAddress address, Duration timeout)
            throws RdmaException, InterruptedException {
        return resolve(address, RouteOptions.defaults().timeout(timeout));
    }

    /** As {@link #resolve(InetSocketAddress, Duration)}, through one device only. */
    public static Connection resolve(InetSocketAddress address, Device device, Duration timeout)
            throws RdmaException, InterruptedException {
        return resolve(address, RouteOptions.defaults().device(device).timeout(timeout));
    }

    /**
     * As {@link #resolve(InetSocketAddress, Duration)}, with a source, a type of service, or for a datagram service.
     */
    public static Connection resolve(InetSocketAddress address, RouteOptions options)
            throws RdmaException, InterruptedException {
        return open(address, options, EventRegistry.NONE).awaitRoute();
    }

    static Connection open(InetSocketAddress address, RouteOptions options, EventRegistry registry)
            throws RdmaException, InterruptedException {
        NativeLibrary.require();
        Duration timeout = options.timeout;
        long device = options.deviceHandle();
        String source = Addresses.format(options.source);
        long deadline = Deadlines.after(timeout);
        List<InetSocketAddress> candidates = Addresses.lookUp(address, timeout);
        long nanos = address.isUnresolved() ? Waits.remaining(deadline) : Deadlines.nanos(timeout);
        for (int i = 0; ; i++) {
            String text = Addresses.format(candidates.get(i));
            try {
                return registry.add((channel, token) -> adopt(
                        Native.resolve(
                                text, source, device, options.purpose, options.typeOfService, nanos, channel, token),
                        registry,
                        token));
            } catch (NoRdmaRouteException e) {
                if (i + 1 == candidates.size()) {
                    throw e;
                }
            }
        }
    }

    /** Returns the device that this connection uses. It needs no closing, and outlasts the connection. */
    public Device device() {
        return device;
    }

    /** Returns the number of the device's port that it uses. A datagram queue pair must be made on that port. */
    public int devicePort() {
        return Native.connectionPort(handle);
    }

    /** Returns this side's address. */
    public InetSocketAddress localAddress() {
        return localAddress;
    }

    /** Returns the peer's address. */
    public InetSocketAddress remoteAddress() {
        return remoteAddress;
    }

    /** Returns the state now. */
    public State state() {
        return switch (Native.connectionState(handle)) {
            case Abi.CONNECTION_STATE_RESOLVING -> State.RESOLVING;
            case Abi.CONNECTION_STATE_RESOLVED -> State.RESOLVED;
            case Abi.CONNECTION_STATE_REQUESTED -> State.REQUESTED;
            case Abi.CONNECTION_STATE_CONNECTING -> State.CONNECTING;
            case Abi.CONNECTION_STATE_ESTABLISHED -> State.ESTABLISHED;
            case Abi.CONNECTION_STATE_DISCONNECTED -> State.DISCONNECTED;
            default -> State.FAILED;
        };
    }

    /** Returns why the connection is {@link State#FAILED}, or nothing if it is not. */
    public Optional<RdmaException> failure() {
        try {
            Native.throwFailure(handle);
            return Optional.empty();
        } catch (ConnectionRejectedException e) {
            return Optional.of(new ConnectionRejectedException(String.valueOf(e.getMessage()), privateData()));
        } catch (RdmaException e) {
            return Optional.of(e);
        }
    }

    /**
     * Returns the private data of the peer's request, or of its answer. Devices pad it with zeros (to 56 bytes for a
     * request, 196 for an acceptance and 148 for a rejection), so put the length in the data if you need it.
     */
    public byte[] privateData() {
        return Native.privateData(handle);
    }

    /**
     * As {@link #connect(QueuePair, ConnectionOptions)}, with {@linkplain ConnectionOptions#defaults() the defaults}.
     */
    public void connect(QueuePair queuePair) throws RdmaException, InterruptedException {
        connect(queuePair, ConnectionOptions.defaults());
    }

    /**
     * Asks the server for a connection ({@code rdma_connect}) and waits until it is established. After a failure or an
     * interrupt, neither this connection nor the queue pair can be used for another attempt.
     *
     * @param queuePair a new one on {@link #device()}, which may have receives posted
     * @throws NobodyListeningException if the port has no listener
     * @throws ConnectionRejectedException if the server rejects the request, or closes it
     * @throws RdmaTimeoutException if the options' timeout passes
     * @throws IllegalStateException unless the state is {@link State#RESOLVED}
     */
    public void connect(QueuePair queuePair, ConnectionOptions options) throws RdmaException, InterruptedException {
        startConnect(queuePair, options);
        awaitHandshake();
    }

    /**
     * As {@link #connect(QueuePair, ConnectionOptions)}, without waiting. An event, or {@link #state()}, tells the
     * outcome.
     */
    public void startConnect(QueuePair queuePair, ConnectionOptions options) throws RdmaException {
        join(false, queuePair, options);
    }

    /**
     * As {@link #accept(QueuePair, ConnectionOptions)}, with {@linkplain ConnectionOptions#defaults() the defaults}.
     */
    public void accept(QueuePair queuePair) throws RdmaException, InterruptedException {
        accept(queuePair, ConnectionOptions.defaults());
    }

    /**
     * Accepts a request ({@code rdma_accept}) and waits until the connection is established.
     *
     * @param queuePair a new one on {@link #device()}, which may have receives posted
     * @throws ConnectionRejectedException if the client has given up
     * @throws RdmaTimeoutException if the options' timeout passes
     * @throws IllegalStateException unless this is a request that has not been answered
     */
    public void accept(QueuePair queuePair, ConnectionOptions options) throws RdmaException, InterruptedException {
        startAccept(queuePair, options);
        awaitHandshake();
    }

    /**
     * As {@link #accept(QueuePair, ConnectionOptions)}, without waiting. An event, or {@link #state()}, tells the
     * outcome. Messages can arrive, and sends may be posted, before that.
     */
    public void startAccept(QueuePair queuePair, ConnectionOptions options) throws RdmaException {
        join(true, queuePair, options);
    }

    /** Turns a request down ({@code rdma_reject}). Closing it unanswered does the same. */
    public void reject() throws RdmaException {
        reject(new byte[0]);
    }

    /**
     * Turns a request down, with up to 148 bytes for the client's {@link ConnectionRejectedException#privateData()}.
     */
    public void reject(byte[] privateData) throws RdmaException {
        Native.reject(handle, privateData.clone());
    }

    /**
     * Ends the connection ({@code rdma_disconnect}), or the attempt to make it, without waiting for the peer. Requests
     * that have not completed are flushed, so wait for the last send first. A second call does nothing.
     */
    public void disconnect() {
        Native.disconnect(handle);
    }

    /**
     * Waits until the connection has ended, on either side.
     *
     * @throws RdmaTimeoutException if the time runs out; the connection goes on
     */
    public void awaitDisconnect(Duration timeout) throws RdmaException, InterruptedException {
        if (Waits.until(handle, timeout, () -> hasEnded(handle) ? this : null) == null) {
            throw new RdmaTimeoutException("The connection with " + remoteAddress + " did not end in "
                    + Deadlines.describe(timeout) + ". Check that the peer disconnects, or disconnect here.");
        }
    }

    /** Disconnects, ends every wait on the connection, and frees it. The queue pair is yours to close. */
    @Override
    public void close() {
        registry.remove(token);
        reclaimer.close();
    }

    @Override
    public String toString() {
        return "Connection[" + localAddress + " to " + remoteAddress + " on " + device + "]";
    }

    private static boolean hasEnded(long handle) {
        int state = Native.connectionState(handle);
        return state == Abi.CONNECTION_STATE_DISCONNECTED || state == Abi.CONNECTION_STATE_FAILED;
    }

    private void join(boolean accepting, QueuePair queuePair, ConnectionOptions options) throws RdmaException {
        Native.establish(
                handle,
                accepting,
                queuePair.handle,
                options.privateData,
                options.retries,
                Deadlines.nanos(options.timeout));
        joined = queuePair;
        retainFor(queuePair);
    }

    private Connection awaitRoute() throws RdmaException, InterruptedException {
        try {
            awaitLeaving(State.RESOLVING);
            if (hasEnded(handle)) {
                throw failure().orElseThrow();
            }
            return this;
        } catch (RdmaException | InterruptedException | RuntimeException e) {
            close();
            throw e;
        }
    }

    private void awaitHandshake() throws RdmaException, InterruptedException {
        try {
            awaitLeaving(State.CONNECTING);
        } catch (RdmaException | InterruptedException e) {
            disconnect();
            throw e;
        }
        // A peer may connect, send and leave before this thread wakes; its message is still there to be polled.
        if (!Native.wasEstablished(handle)) {
            throw failure()
                    .orElseThrow(() -> new IllegalStateException("Cannot connect with " + remoteAddress
                            + ": this side disconnected, or closed the queue pair, meanwhile. Make a new connection."));
        }
    }

    /** Native code holds the deadline, and fails the connection when it passes. */
    private void awaitLeaving(State state) throws RdmaException, InterruptedException {
        Waits.until(handle, Deadlines.LONGEST, () -> state() == state ? null : this);
    }
}
