package io.verbena;

import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Something that happened to a connection of an {@link EventChannel} ({@code rdma_cm_event}). It never changes. */
public final class ConnectionEvent {
    /**
     * What happened. A connection's last event is {@link #DISCONNECTED} or {@link #FAILED}, unless you close it first.
     */
    public enum Type {
        /** The route is known: make a queue pair and call {@link Connection#startConnect}. */
        RESOLVED,
        /** A peer asks to connect: call {@link Connection#startAccept} or {@link Connection#reject()}. */
        REQUESTED,
        /** The connection is ready. */
        ESTABLISHED,
        /** The connection has ended: close it. */
        DISCONNECTED,
        /** The connection could not be made: read {@link Connection#failure()}, and close it. */
        FAILED
    }

    private final Type type;
    private final Connection connection;
    private final @Nullable Listener listener;

    ConnectionEvent(Type type, Connection connection, @Nullable Listener listener) {
        this.type = type;
        this.connection = connection;
        this.listener = listener;
    }

    /** Returns what happened. The connection may have moved on since. */
    public Type type() {
        return type;
    }

    /**
     * Returns the connection, which is the same object in all its events. A request's is new, and is yours to close.
     */
    public Connection connection() {
        return connection;
    }

    /** Returns the listener that a {@link Type#REQUESTED} event came to, and nothing for other events. */
    public Optional<Listener> listener() {
        return Optional.ofNullable(listener);
    }

    @Override
    public String toString() {
        return type + " " + connection;
    }
}
