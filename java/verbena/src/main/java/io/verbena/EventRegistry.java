package io.verbena;

import io.verbena.internal.jni.Native;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** The listeners and connections of one event channel, by the token that their events carry. */
final class EventRegistry {
    /** For objects that report to no channel. */
    static final EventRegistry NONE = new EventRegistry(Native.NONE);

    /** Makes an object whose events will carry {@code token}. */
    interface Maker<T> {
        T make(long channel, long token) throws RdmaException;
    }

    private final long channel;
    private final Map<Long, Object> members = new HashMap<>();
    private long lastToken;

    EventRegistry(long channel) {
        this.channel = channel;
    }

    <T> T add(Maker<T> maker) throws RdmaException {
        return addIfMade((into, token) -> Optional.of(maker.make(into, token))).orElseThrow();
    }

    <T> Optional<T> addIfMade(Maker<Optional<T>> maker) throws RdmaException {
        if (channel == Native.NONE) {
            return maker.make(Native.NONE, 0);
        }
        // The first event can come before the maker returns; the lock makes its reader wait.
        synchronized (this) {
            Optional<T> made = maker.make(channel, ++lastToken);
            made.ifPresent(member -> members.put(lastToken, member));
            return made;
        }
    }

    synchronized @Nullable Object get(long token) {
        return members.get(token);
    }

    synchronized void remove(long token) {
        members.remove(token);
    }
}
