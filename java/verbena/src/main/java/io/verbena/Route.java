package io.verbena;

import io.verbena.internal.jni.Abi;
import io.verbena.internal.util.Settings;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/**
 * The way from a local port to another port or to a group ({@code ibv_ah_attr}). {@link QueuePair#routeTo} picks one;
 * change that, or start from {@link #from}.
 *
 * <p>A route is immutable: each method that takes a value returns a changed copy. With a {@linkplain #gid(Gid) GID} its
 * packets carry a routing header, which RoCE and the embedded device always need.
 */
public final class Route {
    private static final int DEFAULT_HOP_LIMIT = 64;

    final long[] fields;

    Route(long[] fields) {
        this.fields = Arrays.copyOf(fields, Abi.ROUTE_FIELDS);
    }

    /** Returns a route from a port that leads nowhere yet, and leaves the choice of source GID to Verbena. */
    public static Route from(int port) {
        return new Route(new long[0])
                .with(Abi.ROUTE_PORT, Settings.within(port, 1, 255, "port"))
                .with(Abi.ROUTE_SOURCE_GID_INDEX, -1)
                .hopLimit(DEFAULT_HOP_LIMIT);
    }

    /** Returns the local port. */
    public int port() {
        return (int) fields[Abi.ROUTE_PORT];
    }

    /** Sets the GID that it leads to, or takes the routing header away for {@link Gid#NONE}. */
    public Route gid(Gid value) {
        return with(Abi.ROUTE_GID_HIGH, value.high)
                .with(Abi.ROUTE_GID_LOW, value.low)
                .with(Abi.ROUTE_GLOBAL, value.equals(Gid.NONE) ? 0 : 1);
    }

    /** Returns the GID that it leads to, or {@link Gid#NONE} if it goes by LID alone. */
    public Gid gid() {
        return fields[Abi.ROUTE_GLOBAL] == 0
                ? Gid.NONE
                : new Gid(fields[Abi.ROUTE_GID_HIGH], fields[Abi.ROUTE_GID_LOW]);
    }

    /** Sets the InfiniBand LID that it leads to ({@code dlid}). */
    public Route lid(int value) {
        return with(Abi.ROUTE_LID, Settings.within(value, 0, 0xffff, "LID"));
    }

    /** Returns the LID that it leads to. */
    public int lid() {
        return (int) fields[Abi.ROUTE_LID];
    }

    /** Sets the index in {@link Port#gids()} of the GID to send from ({@code sgid_index}). */
    public Route sourceGidIndex(int value) {
        return with(Abi.ROUTE_SOURCE_GID_INDEX, Settings.within(value, 0, 255, "GID index"));
    }

    /** Returns the index of the GID to send from, or -1 if that is still to be chosen. */
    public int sourceGidIndex() {
        return (int) fields[Abi.ROUTE_SOURCE_GID_INDEX];
    }

    /** Sets the service level, from 0 to 15, which picks an InfiniBand lane or an Ethernet priority. */
    public Route serviceLevel(int value) {
        return with(Abi.ROUTE_SERVICE_LEVEL, Settings.within(value, 0, 15, "service level"));
    }

    /** Returns the service level. */
    public int serviceLevel() {
        return (int) fields[Abi.ROUTE_SERVICE_LEVEL];
    }

    /** Sets the routing header's traffic class. On RoCE v2 it is the IP type of service, DSCP times 4. */
    public Route trafficClass(int value) {
        return with(Abi.ROUTE_TRAFFIC_CLASS, Settings.within(value, 0, 255, "traffic class"));
    }

    /** Returns the traffic class. */
    public int trafficClass() {
        return (int) fields[Abi.ROUTE_TRAFFIC_CLASS];
    }

    /** Sets how many routers a packet may pass. */
    public Route hopLimit(int value) {
        return with(Abi.ROUTE_HOP_LIMIT, Settings.within(value, 1, 255, "hop limit"));
    }

    /** Returns the hop limit. */
    public int hopLimit() {
        return (int) fields[Abi.ROUTE_HOP_LIMIT];
    }

    /** Sets the routing header's 20-bit flow label. */
    public Route flowLabel(int value) {
        return with(Abi.ROUTE_FLOW_LABEL, Settings.within(value, 0, 0xf_ffff, "flow label"));
    }

    /** Returns the flow label. */
    public int flowLabel() {
        return (int) fields[Abi.ROUTE_FLOW_LABEL];
    }

    private Route with(int index, long value) {
        return new Route(Settings.with(fields, index, value));
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof Route route && Arrays.equals(route.fields, fields);
    }

    @Override
    public int hashCode() {
        return Arrays.hashCode(fields);
    }

    @Override
    public String toString() {
        return "Route[port " + port() + " to " + (gid().equals(Gid.NONE) ? "LID " + lid() : gid()) + "]";
    }
}
