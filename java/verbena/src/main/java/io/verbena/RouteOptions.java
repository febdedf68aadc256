package io.verbena;

import io.verbena.internal.jni.Abi;
import io.verbena.internal.jni.Native;
import io.verbena.internal.util.Settings;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * What goes with an address when it is resolved, listened on or joined. Options are immutable: each method returns a
 * changed copy.
 */
public final class RouteOptions {
    final @Nullable Device device;
    final InetSocketAddress source;
    final int typeOfService;
    final int purpose;
    final Duration timeout;

    private RouteOptions(
            @Nullable Device device, InetSocketAddress source, int typeOfService, int purpose, Duration timeout) {
        this.device = device;
        this.source = source;
        this.typeOfService = typeOfService;
        this.purpose = purpose;
        this.timeout = timeout;
    }

    /** Returns options for a connection, within 10 seconds, with the address deciding the device. */
    public static RouteOptions defaults() {
        return new RouteOptions(
                null, new InetSocketAddress(0), -1, Abi.PURPOSE_CONNECTION, ConnectionOptions.DEFAULT_TIMEOUT);
    }

    /** Allows one device only. */
    public RouteOptions device(Device value) {
        return new RouteOptions(Objects.requireNonNull(value, "device"), source, typeOfService, purpose, timeout);
    }

    /** Sets the address of this host to connect or join from. A listener does not use it. */
    public RouteOptions source(InetAddress value) {
        return new RouteOptions(
                device,
                new InetSocketAddress(Objects.requireNonNull(value, "source"), 0),
                typeOfService,
                purpose,
                timeout);
    }

    /**
     * Sets the type of service, from 0 to 255 ({@code RDMA_OPTION_ID_TOS}). It becomes the {@linkplain
     * Route#trafficClass() traffic class} of both ends, unless the listener has its own.
     */
    public RouteOptions typeOfService(int value) {
        return new RouteOptions(device, source, Settings.within(value, 0, 255, "type of service"), purpose, timeout);
    }

    /** Sets how long resolving or joining may take. A listener does not use it. */
    public RouteOptions timeout(Duration value) {
        return new RouteOptions(device, source, typeOfService, purpose, Objects.requireNonNull(value, "timeout"));
    }

    /**
     * Makes the address that of a datagram service ({@code RDMA_PS_UDP}), whose ports are separate from those of
     * connections.
     *
     * <p>Connecting is then only a lookup. Both sides pass a datagram queue pair with the default queue key, which may
     * serve any number of lookups and is not affected by their end. The client goes on with {@link
     * QueuePair#createAddressHandle(Connection)}, and the server replies to completions. Private data may have 180
     * bytes in the question and 136 in the answer.
     */
    public RouteOptions datagramService() {
        return purpose(Abi.PURPOSE_LOOKUP);
    }

    RouteOptions purpose(int value) {
        return new RouteOptions(device, source, typeOfService, value, timeout);
    }

    long deviceHandle() {
        return device == null ? Native.NONE : device.handle();
    }
}
