package io.verbena;

import io.verbena.internal.jni.Abi;
import io.verbena.internal.jni.Native;
import io.verbena.internal.util.Reclaimer;
import io.verbena.internal.util.Settings;

/**
 * Where a datagram goes: a route made ready for the device ({@code ibv_ah}), with a queue pair's number and key. Pass
 * it to {@link SendRequest#to(AddressHandle)}.
 *
 * <p>Made by the {@code createAddressHandle} methods of {@link QueuePair}, and valid for every queue pair of that
 * domain and port. Making one is slow, so keep it. Threads may share one.
 */
public final class AddressHandle implements AutoCloseable {
    final long handle;
    private final Route route;
    private final int number;
    private final int queueKey;
    private final Reclaimer reclaimer;

    AddressHandle(QueuePair queuePair, Route route, int number, int queueKey) throws RdmaException {
        this.route = route;
        this.number = checkNumber(number);
        this.queueKey = queueKey;
        this.handle = Native.createAddressHandle(queuePair.handle, route.fields);
        reclaimer = queuePair.lifetime.ofRequestResource(this, "An address handle", handle);
    }

    /** {@code destination} is a route, then a queue pair number and a queue key. */
    AddressHandle(QueuePair queuePair, long[] destination) throws RdmaException {
        this(queuePair, new Route(destination), (int) destination[Abi.ROUTE_FIELDS], (int)
                destination[Abi.ROUTE_FIELDS + 1]);
    }

    static int checkNumber(int number) {
        return Settings.within(number, 0, Abi.LIMIT_NUMBER, "queue pair number");
    }

    /** Returns the route. */
    public Route route() {
        return route;
    }

    /** Returns the number of the queue pair that it leads to, which is 0xffffff for a group. */
    public int queuePairNumber() {
        return number;
    }

    /** Returns the key that its datagrams carry. */
    public int queueKey() {
        return queueKey;
    }

    /** Destroys it ({@code ibv_destroy_ah}). Datagrams that use it and have not completed may fail. */
    @Override
    public void close() {
        reclaimer.close();
    }

    @Override
    public String toString() {
        return "AddressHandle[queue pair " + number + " by " + route + "]";
    }
}
