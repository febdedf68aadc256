package io.verbena;

import java.util.Set;
import java.util.concurrent.CopyOnWriteArraySet;

/** A socket of ours as a selector sees it. What it names may change, and it then tells its keys. */
abstract class Selectable {
    /** What a selector must watch, and for which operations. */
    record Watch(long source, int descriptor, int operations) {
        static final Watch NOTHING = new Watch(Native.NONE, Carrier.NO_DESCRIPTOR, 0);
    }

    final Set<RdmaSelectionKey> keys = new CopyOnWriteArraySet<>();

    abstract Watch watch();

    /** Called when a connection attempt has news. Returns false if that was only the switch to TCP. */
    boolean isConnectable() {
        return true;
    }

    final void watchHasChanged() {
        keys.forEach(RdmaSelectionKey::refresh);
    }
}
