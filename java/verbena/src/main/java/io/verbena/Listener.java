package io.verbena;

import io.verbena.internal.jni.Native;
import io.verbena.internal.jni.NativeLibrary;
import io.verbena.internal.util.Addresses;
import io.verbena.internal.util.Reclaimer;
import io.verbena.internal.wait.Deadlines;
import io.verbena.internal.wait.Waits;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * Takes connection requests on a port ({@code rdma_listen}). Threads may share one.
 *
 * <p>The wildcard address listens on every device, the embedded one included, for IPv4 and IPv6. An address that an
 * RDMA interface owns listens on that device, and any other address of this host on the embedded one. Up to 1,024
 * requests wait to be taken; more are rejected.
 */
public final class Listener implements AutoCloseable {
    private final long handle;
    private final EventRegistry registry;
    private final long token;
    private final InetSocketAddress address;
    private final Reclaimer reclaimer;

    private Listener(long handle, EventRegistry registry, long token) {
        this.handle = handle;
        this.registry = registry;
        this.token = token;
        this.address = Addresses.parse(Native.listenerAddress(handle));
        reclaimer = new Reclaimer(this, "A listener", handle);
    }

    /**
     * Listens on every device.
     *
     * @param port 0 to take a free one, which {@link #port()} then gives
     * @throws AddressInUseException if the port is taken
     */
    public static Listener bind(int port) throws RdmaException {
        return bind(new InetSocketAddress(port));
    }

    /**
     * Listens on the devices that an address leads to.
     *
     * @throws AddressInUseException if the port is taken
     * @throws NoRdmaRouteException if the address is not this host's
     */
    public static Listener bind(InetSocketAddress address) throws RdmaException {
        return bind(address, RouteOptions.defaults());
    }

    /** As {@link #bind(InetSocketAddress)}, on one device only. */
    public static Listener bind(InetSocketAddress address, Device device) throws RdmaException {
        return bind(address, RouteOptions.defaults().device(device));
    }

    /** As {@link #bind(InetSocketAddress)}, with a type of service, or for a datagram service. */
    public static Listener bind(InetSocketAddress address, RouteOptions options) throws RdmaException {
        return open(address, options, EventRegistry.NONE);
    }

    static Listener open(InetSocketAddress address, RouteOptions options, EventRegistry registry) throws RdmaException {
        NativeLibrary.require();
        String text = Addresses.format(address);
        return registry.add((channel, token) -> new Listener(
                Native.listen(text, options.deviceHandle(), options.purpose, options.typeOfService, channel, token),
                registry,
                token));
    }

    /** Returns the address that it listens on, with the real port. */
    public InetSocketAddress address() {
        return address;
    }

    /** Returns the port that it listens on. */
    public int port() {
        return address.getPort();
    }

    /**
     * Waits for a request. Make a queue pair on its {@link Connection#device()}, post receives, and {@linkplain
     * Connection#accept accept} it; or {@linkplain Connection#reject() reject} it. Either way, close it in the end.
     *
     * @return a connection in the state {@link Connection.State#REQUESTED}
     * @throws RdmaTimeoutException if the time runs out; the listener goes on listening
     */
    public Connection awaitRequest(Duration timeout) throws RdmaException, InterruptedException {
        Connection request = pollRequest(timeout);
        if (request == null) {
            throw new RdmaTimeoutException("No connection request came to port " + port() + " in "
                    + Deadlines.describe(timeout) + ". Check the client's address and port, or allow more time.");
        }
        return request;
    }

    /** As {@link #awaitRequest}, but returns null if the time runs out. */
    public @Nullable Connection pollRequest(Duration timeout) throws RdmaException, InterruptedException {
        return Waits.until(handle, timeout, this::takeRequest);
    }

    @Nullable
    Connection takeRequest() throws RdmaException {
        Optional<Connection> taken = registry.addIfCreated((channel, newToken) -> {
            long request = Native.takeRequest(handle, channel, newToken);
            return request == Native.NONE
                    ? Optional.empty()
                    : Optional.of(Connection.adopt(request, registry, newToken));
        });
        return taken.orElse(null);
    }

    /** Stops listening, rejects the requests that nobody took, and ends every wait. Connections are not affected. */
    @Override
    public void close() {
        // Unregister first, so that an event loop never picks up a listener that is closed.
        registry.remove(token);
        reclaimer.close();
    }

    @Override
    public String toString() {
        return "Listener[" + address + "]";
    }
}
