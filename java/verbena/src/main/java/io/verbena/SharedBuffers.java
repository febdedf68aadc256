package io.verbena;

import java.util.HashSet;
import java.util.Set;

/** Holds the buffers whose tokens a peer has, so that one which the program drops is not taken from under the peer. */
final class SharedBuffers {
    private final Set<LeasedBuffer> buffers = new HashSet<>();
    private int lastOpen;

    synchronized void add(LeasedBuffer buffer) {
        if (buffers.size() > 2 * lastOpen) {
            areAnyOpen();
        }
        buffers.add(buffer);
    }

    synchronized boolean areAnyOpen() {
        buffers.removeIf(buffer -> !buffer.isOpen());
        lastOpen = buffers.size();
        return lastOpen > 0;
    }

    synchronized void clear() {
        buffers.clear();
    }
}
