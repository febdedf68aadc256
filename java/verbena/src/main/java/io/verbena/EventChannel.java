package io.verbena;

import io.verbena.internal.jni.Abi;
import io.verbena.internal.jni.Native;
import io.verbena.internal.jni.NativeLibrary;
import io.verbena.internal.util.Reclaimer;
import io.verbena.internal.wait.Waits;
import java.net.InetSocketAddress;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * Reports what happens to its listeners and connections, for a loop of your own ({@code rdma_event_channel}).
 *
 * <p>Events need no acknowledging, and handshakes, deadlines and disconnects go ahead whether or not you take them.
 * Threads may share a channel; each event goes to one of them.
 */
public final class EventChannel implements AutoCloseable {
    private final long handle;
    private final EventRegistry registry;
    private final Reclaimer reclaimer;

    private EventChannel(long handle) {
        this.handle = handle;
        this.registry = new EventRegistry(handle);
        // The registry is the owner: listeners and connections refer to it, so the channel lives as long as they do.
        reclaimer = new Reclaimer(registry, "An event channel", handle);
    }

    /** Opens a channel, which serves every device. */
    public static EventChannel open() throws RdmaException {
        NativeLibrary.require();
        return new EventChannel(Native.createEventChannel());
    }

    /**
     * As {@link Listener#bind(InetSocketAddress)}. Each request comes here as {@link ConnectionEvent.Type#REQUESTED}.
     */
    public Listener listen(InetSocketAddress address) throws RdmaException {
        return listen(address, RouteOptions.defaults());
    }

    /** As {@link #listen(InetSocketAddress)}, on one device only. */
    public Listener listen(InetSocketAddress address, Device device) throws RdmaException {
        return listen(address, RouteOptions.defaults().device(device));
    }

    /** As {@link #listen(InetSocketAddress)}, with a type of service, or for a datagram service. */
    public Listener listen(InetSocketAddress address, RouteOptions options) throws RdmaException {
        return Listener.open(address, options, registry);
    }

    /**
     * Starts {@link Connection#resolve(InetSocketAddress, Duration)}. The outcome comes here as {@link
     * ConnectionEvent.Type#RESOLVED} or {@link ConnectionEvent.Type#FAILED}. It blocks only to look up an unresolved
     * address.
     *
     * @throws NoRdmaRouteException if it is plain at once that no device leads there
     */
    public Connection resolve(InetSocketAddress address, Duration timeout) throws RdmaException, InterruptedException {
        return resolve(address, RouteOptions.defaults().timeout(timeout));
    }

    /** As {@link #resolve(InetSocketAddress, Duration)}, through one device only. */
    public Connection resolve(InetSocketAddress address, Device device, Duration timeout)
            throws RdmaException, InterruptedException {
        return resolve(address, RouteOptions.defaults().device(device).timeout(timeout));
    }

    /**
     * As {@link #resolve(InetSocketAddress, Duration)}, with a source, a type of service, or for a datagram service.
     */
    public Connection resolve(InetSocketAddress address, RouteOptions options)
            throws RdmaException, InterruptedException {
        return Connection.open(address, options, registry);
    }

    /** Takes the oldest event without blocking, or returns null if there is none. */
    public @Nullable ConnectionEvent poll() throws RdmaException {
        for (long[] info = Native.nextEvent(handle); info.length > 0; info = Native.nextEvent(handle)) {
            ConnectionEvent event = eventFor(info);
            if (event != null) {
                return event;
            }
        }
        return null;
    }

    /** Waits for an event, and returns null if the time runs out. */
    public @Nullable ConnectionEvent poll(Duration timeout) throws RdmaException, InterruptedException {
        return Waits.until(handle, timeout, this::poll);
    }

    /** Closes the channel and ends every wait on it. Its listeners and connections go on, with no more events. */
    @Override
    public void close() {
        reclaimer.close();
    }

    /** Returns null if the event's subject has been closed, or its request withdrawn. */
    private @Nullable ConnectionEvent eventFor(long[] info) throws RdmaException {
        // Holding the lock keeps a listener from closing between the lookup and its use.
        synchronized (registry) {
            Object source = registry.get(info[Abi.EVENT_TOKEN]);
            if (source instanceof Listener listener) {
                Connection request = listener.takeRequest();
                return request == null ? null : new ConnectionEvent(ConnectionEvent.Type.REQUESTED, request, listener);
            }
            return source instanceof Connection connection
                    ? new ConnectionEvent(typeOf((int) info[Abi.EVENT_STATE]), connection, null)
                    : null;
        }
    }

    private static ConnectionEvent.Type typeOf(int state) {
        return switch (state) {
            case Abi.CONNECTION_STATE_RESOLVED -> ConnectionEvent.Type.RESOLVED;
            case Abi.CONNECTION_STATE_ESTABLISHED -> ConnectionEvent.Type.ESTABLISHED;
            case Abi.CONNECTION_STATE_DISCONNECTED -> ConnectionEvent.Type.DISCONNECTED;
            default -> ConnectionEvent.Type.FAILED;
        };
    }
}
