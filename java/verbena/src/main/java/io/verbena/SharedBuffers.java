package io.verbena;

import java.util.HashSet;
import java.util.Set;

/** Keeps shared buffers reachable, so that none is reclaimed as a leak while a peer has its token. */
final class SharedBuffers {
    private final Set<LeasedBuffer> buffers = new HashSet<>();
    private int lastOpen;

    synchronized void add(LeasedBuffer buffer) {
        // Drop the closed ones whenever the set has doubled.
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
