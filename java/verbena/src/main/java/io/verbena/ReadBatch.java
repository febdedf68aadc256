package io.verbena;

import java.util.ArrayList;
import java.util.List;

/**
 * Reads that an {@link Endpoint} makes together. One thread uses a batch at a time. It may be read again, or cleared
 * and filled again, as soon as it has been started, and it then allocates nothing.
 */
public final class ReadBatch {
    private static final int MOST_READS = 65_536;

    private final List<Entry> entries = new ArrayList<>();
    private int size;

    static final class Entry {
        private LeasedBuffer target;
        long address;
        int key;
        long offset;
        long length;

        Entry(LeasedBuffer target) {
            this.target = target;
        }

        long lease(BufferPool pool) {
            return target.lease(pool, offset, length);
        }
    }

    /** Makes an empty batch. */
    public ReadBatch() {}

    /**
     * Adds a read of {@code length} bytes. A batch holds up to 65,536.
     *
     * @throws IndexOutOfBoundsException if a range is outside its token or its buffer
     */
    public ReadBatch add(RemoteBuffer source, long sourceOffset, LeasedBuffer target, long targetOffset, long length) {
        long address = source.addressOf(sourceOffset, length, Access.REMOTE_READ);
        target.checkRange(targetOffset, length);
        if (size == MOST_READS) {
            throw new IllegalStateException(
                    "Cannot add a read: the batch has " + size + ", which is the limit. Use a second batch.");
        }
        if (size == entries.size()) {
            entries.add(new Entry(target));
        }
        Entry entry = entries.get(size++);
        entry.target = target;
        entry.address = address;
        entry.key = source.key;
        entry.offset = targetOffset;
        entry.length = length;
        return this;
    }

    /** Returns how many reads it has. */
    public int size() {
        return size;
    }

    /** Removes every read. */
    public ReadBatch clear() {
        size = 0;
        return this;
    }

    Entry entry(int index) {
        return entries.get(index);
    }
}
