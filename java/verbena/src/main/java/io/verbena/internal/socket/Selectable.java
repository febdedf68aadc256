package io.verbena.internal.socket;

import io.verbena.internal.jni.Native;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArraySet;

/** A socket as a selector sees it. When what must be watched changes, as on falling back to TCP, it tells its keys. */
public abstract class Selectable {
    /** What a selector must watch, and for which operations. */
    public record Watch(long source, int descriptor, int operations) {
        static final Watch NOTHING = new Watch(Native.NONE, SocketTransport.NO_DESCRIPTOR, 0);
    }

    /** A selection key, as the socket sees it. */
    public interface Key {
        /** Has the selector read {@link Selectable#watch} again, even in a selection that is under way. */
        void refresh();
    }

    public final Set<Key> keys = new CopyOnWriteArraySet<>();

    public abstract Watch watch();

    /** Called when a pending connection looks ready. Returns false if it is still pending, or has just moved to TCP. */
    public boolean isConnectable() {
        return true;
    }

    final void refreshKeys() {
        keys.forEach(Key::refresh);
    }
}
