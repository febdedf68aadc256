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
    interface Factory<T> {
        T create(long channel, long token) throws RdmaException;
    }

    private final long channel;
    private final Map<Long, Object> sources = new HashMap<>();
    private long lastToken;

    EventRegistry(long channel) {
        this.channel = channel;
    }

    <T> T add(Factory<T> factory) throws RdmaException {
        return addIfCreated((into, token) -> Optional.of(factory.create(into, token)))
                .orElseThrow();
    }

    <T> Optional<T> addIfCreated(Factory<Optional<T>> factory) throws RdmaException {
        if (channel == Native.NONE) {
            return factory.create(Native.NONE, 0);
        }
        // The first event can come before the factory returns. The lock makes its reader wait.
        synchronized (this) {
            Optional<T> created = factory.create(channel, ++lastToken);
            created.ifPresent(source -> sources.put(lastToken, source));
            return created;
        }
    }

    synchronized @Nullable Object get(long token) {
        return sources.get(token);
    }

    synchronized void remove(long token) {
        sources.remove(token);
    }
}
