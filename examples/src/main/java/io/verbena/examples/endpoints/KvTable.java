package io.verbena.examples.endpoints;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;

/**
 * The layout of {@link KvStore}'s table, which the server writes and clients read.
 *
 * <p>A key hashes to a bucket of eight slots. A slot is a checksum, two lengths, the key and the value. A read that
 * overlaps a put can see any mix of old and new bytes, in any order, so the reader verifies the checksum, and reads
 * again if it is wrong.
 */
final class KvTable {
    static final int SLOT = 512;
    static final int BUCKET = 8 * SLOT;
    static final int HEADER = 8;

    /** The result of searching a bucket. If the key is absent, the slot is a free one, or -1 if the bucket is full. */
    @SuppressWarnings("ArrayRecordComponent")
    record Lookup(boolean isTorn, int slot, byte @Nullable [] value) {}

    private KvTable() {}

    static long bucketOf(byte[] key, long tableLength) {
        var hash = new CRC32C();
        hash.update(key);
        return hash.getValue() % (tableLength / BUCKET) * BUCKET;
    }

    /** Returns a slot's bytes. */
    static byte[] entry(byte[] key, byte[] value) {
        if (key.length == 0 || key.length + value.length > SLOT - HEADER) {
            throw new IllegalArgumentException(
                    "A key must not be empty, and with its value may have " + (SLOT - HEADER) + " bytes.");
        }
        ByteBuffer entry = ByteBuffer.allocate(HEADER + key.length + value.length);
        entry.putInt(0)
                .putChar((char) key.length)
                .putChar((char) value.length)
                .put(key)
                .put(value);
        return entry.putInt(0, checksum(entry.array(), 0, entry.capacity())).array();
    }

    /** Returns the key of the entry at {@code start}, or null if the entry is truncated or fails its checksum. */
    static byte @Nullable [] keyAt(byte[] bytes, int start) {
        ByteBuffer slot = ByteBuffer.wrap(bytes, start, Math.min(SLOT, bytes.length - start))
                .slice();
        int length = slot.limit() < HEADER ? Integer.MAX_VALUE : HEADER + slot.getChar(4) + slot.getChar(6);
        boolean isWhole = length <= slot.limit() && slot.getInt(0) == checksum(bytes, start, length);
        return isWhole ? Arrays.copyOfRange(bytes, start + HEADER, start + HEADER + slot.getChar(4)) : null;
    }

    /** Slots fill in order and are never emptied, so the first empty one ends the search. */
    static Lookup find(byte[] bucket, byte[] key) {
        ByteBuffer view = ByteBuffer.wrap(bucket);
        for (int slot = 0; slot < BUCKET; slot += SLOT) {
            if (view.getLong(slot) == 0) {
                return new Lookup(false, slot, null);
            }
            byte[] found = keyAt(bucket, slot);
            if (found == null) {
                return new Lookup(true, slot, null);
            }
            if (Arrays.equals(found, key)) {
                int start = slot + HEADER + key.length;
                return new Lookup(false, slot, Arrays.copyOfRange(bucket, start, start + view.getChar(slot + 6)));
            }
        }
        return new Lookup(false, -1, null);
    }

    private static int checksum(byte[] bytes, int start, int length) {
        var sum = new CRC32C();
        sum.update(bytes, start + Integer.BYTES, length - Integer.BYTES);
        return (int) sum.getValue();
    }
}
