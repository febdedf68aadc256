package io.verbena;

import io.verbena.internal.endpoint.FileRange;
import io.verbena.internal.endpoint.LeasedInputStream;
import io.verbena.internal.jni.Abi;
import io.verbena.internal.jni.Native;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;
import java.nio.channels.FileChannel;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * Registered memory on loan from a {@link BufferPool}: a message that was received, or room for one to send.
 *
 * <p>The loan ends when the buffer is closed or sent, and its accessors then throw {@link IllegalStateException}. They
 * are little-endian. Threads may share its bytes, but only one may close, send or refill it.
 */
public final class LeasedBuffer implements AutoCloseable {
    /** Longer copies go in pieces, since the JDK and the kernel both stop at 2 GiB. */
    private static final int LONGEST_COPY = 1 << 30;

    private final boolean isHolder;

    /** Null once a buffer that is not a holder has ended. */
    private @Nullable LeakGuard guard = LeakGuard.take();

    private @Nullable BufferPool pool;
    private long lease;

    private Slabs.@Nullable Slab slab;
    private long start;
    /** Negative while it holds nothing. */
    private long length = -1;

    private long tag;
    private long source;
    private @Nullable EndpointCore core;

    private LeasedBuffer(boolean isHolder) {
        this.isHolder = isHolder;
    }

    /**
     * Returns a buffer that holds nothing yet, for the calls that must not allocate: {@link Endpoint#tryReceive} and
     * {@link BufferPool#tryAcquire}. It can be filled again after it was closed or sent.
     */
    public static LeasedBuffer holder() {
        return new LeasedBuffer(true);
    }

    static LeasedBuffer of(BufferPool pool, long lease, @Nullable EndpointCore core) throws RdmaException {
        var buffer = new LeasedBuffer(false);
        buffer.fill(pool, lease, core);
        return buffer;
    }

    /** Returns whether it holds memory. */
    public boolean isOpen() {
        return length >= 0;
    }

    /** Returns the size in bytes, or 0 if it holds nothing. */
    public long length() {
        return Math.max(length, 0);
    }

    /** Shortens it, for a message that turned out shorter than the room acquired for it. */
    public LeasedBuffer truncate(long newLength) {
        slab(0, newLength);
        length = newLength;
        return this;
    }

    /** Returns the tag of a message from a {@link TaggedEndpoint}, and otherwise 0. */
    public long tag() {
        return tag;
    }

    /** Returns who sent a message that a {@link TaggedEndpoint} received. */
    public Peer source() {
        EndpointCore from = core;
        if (from == null || !from.isTagged) {
            throw new IllegalStateException(
                    "Cannot tell the buffer's source: only a message from a TaggedEndpoint has one. Keep track of the"
                            + " Endpoint instead.");
        }
        return from.peer(source);
    }

    /**
     * Returns a second lease on some of the same bytes. The memory goes back once every lease on it has ended, so send
     * a slice to keep the buffer.
     */
    public LeasedBuffer slice(long offset, long size) throws RdmaException {
        slab(offset, size);
        BufferPool owner = Objects.requireNonNull(pool);
        return owner.wrap(Native.checked(Native.slice(owner.group, lease, offset, size)));
    }

    /** As {@link #buffer(long, int)}, for all of it. */
    public ByteBuffer buffer() {
        return buffer(0, intLength());
    }

    /**
     * Returns a new little-endian view of some of it, with no copy. Using the view after the loan has ended cannot
     * crash the JVM, but reads or spoils whichever message has the memory then, which may end a connection.
     */
    public ByteBuffer buffer(long offset, int size) {
        MemoryRegion region = slab(offset, size).region;
        return region.bufferFor(this, start + offset, size);
    }

    /**
     * Returns a new stream of its bytes, from the first, however many there are. It supports {@code mark}, and never
     * blocks.
     *
     * <p><b>Closing the stream closes this buffer</b>, so take the stream of a {@link #slice} to keep it. Once the
     * buffer is closed, sent or refilled, the stream throws {@link IOException}, and closing it does nothing. One
     * thread reads it at a time, and any thread may close it.
     */
    public InputStream inputStream() {
        slab(0, 0);
        BufferPool owner = Objects.requireNonNull(pool);
        long streamed = lease;
        var loan = new LeasedInputStream.Loan() {
            @Override
            public boolean isCurrent() {
                return lease == streamed && owner.equals(pool);
            }

            @Override
            public void get(long offset, byte[] target, int from, int size) {
                LeasedBuffer.this.get(offset, target, from, size);
            }

            @Override
            public void end() {
                close();
            }
        };
        return new LeasedInputStream(loan, length);
    }

    /** Returns a copy of all of it. */
    public byte[] toByteArray() {
        byte[] bytes = new byte[intLength()];
        get(0, bytes, 0, bytes.length);
        return bytes;
    }

    /** Reads the {@code byte} at an offset. */
    public byte getByte(long offset) {
        return slab(offset, Byte.BYTES).region.getByte(start + offset);
    }

    /** Writes a {@code byte} at an offset. */
    public LeasedBuffer putByte(long offset, byte value) {
        slab(offset, Byte.BYTES).region.putByte(start + offset, value);
        return this;
    }

    /** Reads the {@code short} at an offset. */
    public short getShort(long offset) {
        return slab(offset, Short.BYTES).region.getShort(start + offset);
    }

    /** Writes a {@code short} at an offset. */
    public LeasedBuffer putShort(long offset, short value) {
        slab(offset, Short.BYTES).region.putShort(start + offset, value);
        return this;
    }

    /** Reads the {@code int} at an offset. */
    public int getInt(long offset) {
        return slab(offset, Integer.BYTES).region.getInt(start + offset);
    }

    /** Writes an {@code int} at an offset. */
    public LeasedBuffer putInt(long offset, int value) {
        slab(offset, Integer.BYTES).region.putInt(start + offset, value);
        return this;
    }

    /** Reads the {@code long} at an offset. */
    public long getLong(long offset) {
        return slab(offset, Long.BYTES).region.getLong(start + offset);
    }

    /** Writes a {@code long} at an offset. */
    public LeasedBuffer putLong(long offset, long value) {
        slab(offset, Long.BYTES).region.putLong(start + offset, value);
        return this;
    }

    /** As {@link MemoryRegion#getLongAcquire}, to wait for a peer's write. */
    public long getLongAcquire(long offset) {
        return slab(offset, Long.BYTES).region.getLongAcquire(start + offset);
    }

    /** As {@link MemoryRegion#putLongRelease}, to publish what was written before. */
    public LeasedBuffer putLongRelease(long offset, long value) {
        slab(offset, Long.BYTES).region.putLongRelease(start + offset, value);
        return this;
    }

    /** Fills an array with the bytes from an offset on. */
    public void get(long offset, byte[] target) {
        get(offset, target, 0, target.length);
    }

    /** Copies {@code size} bytes from an offset into an array, from index {@code from}. */
    public void get(long offset, byte[] target, int from, int size) {
        slab(offset, size).region.get(start + offset, target, from, size);
    }

    /**
     * Fills the rest of a buffer with the bytes from an offset on, and advances its position.
     *
     * @throws ReadOnlyBufferException if the target is read-only
     */
    public void get(long offset, ByteBuffer target) {
        if (target.isReadOnly()) {
            throw new ReadOnlyBufferException();
        }
        int size = target.remaining();
        slab(offset, size).get(start + offset, target, target.position(), size);
        target.position(target.limit());
    }

    /** Writes an array's bytes at an offset. */
    public LeasedBuffer put(long offset, byte[] bytes) {
        return put(offset, bytes, 0, bytes.length);
    }

    /** Writes {@code size} bytes of an array, from index {@code from}, at an offset. */
    public LeasedBuffer put(long offset, byte[] bytes, int from, int size) {
        slab(offset, size).region.put(start + offset, bytes, from, size);
        return this;
    }

    /** Writes the rest of a buffer at an offset, and advances its position. */
    public LeasedBuffer put(long offset, ByteBuffer bytes) {
        int size = bytes.remaining();
        slab(offset, size).put(start + offset, bytes, bytes.position(), size);
        bytes.position(bytes.limit());
        return this;
    }

    /**
     * Reads {@code size} bytes of a file, from a position in it, straight to an offset. The channel's own position does
     * not move, so threads may share the channel. After a failure, the range holds some of the bytes or none.
     *
     * @throws java.io.EOFException if the file ends before the range does
     * @throws java.io.InterruptedIOException if the thread is interrupted already; the channel stays open
     * @throws java.nio.channels.ClosedByInterruptException if it is interrupted while it reads, which closes any {@code
     *     FileChannel}
     */
    public LeasedBuffer put(long offset, FileChannel file, long position, long size) throws IOException {
        var range = new FileRange(file, position, size);
        slab(offset, size).region.writable(start + offset, 0);
        for (long done = 0; done < size; done += LONGEST_COPY) {
            range.read(done, buffer(offset + done, (int) Math.min(LONGEST_COPY, size - done)));
        }
        return this;
    }

    /** Ends the loan. A transfer that is using the memory keeps it until it is over. */
    @Override
    public void close() {
        long detached = detach();
        if (detached != Native.NONE && pool != null) {
            Native.release(pool.group, detached);
        }
    }

    @Override
    public String toString() {
        return isOpen() ? "LeasedBuffer[" + length + " bytes]" : "LeasedBuffer[closed]";
    }

    void checkRange(long offset, long size) {
        slab(offset, size);
    }

    /** Copies all of it to a place in a slab. */
    void copyTo(Slabs.Slab target, long targetOffset) throws RdmaException {
        for (long done = 0, total = length(); done < total; done += LONGEST_COPY) {
            int size = (int) Math.min(LONGEST_COPY, total - done);
            if (!slab(done, size).copyTo(start + done, target, targetOffset + done, size)) {
                throw new RdmaException("Cannot send " + total
                        + " bytes of a mapped file: it has been truncated. Map what it holds now.");
            }
        }
    }

    /** Returns the lease, for a call on {@code user}'s group that uses this range. */
    long lease(BufferPool user, long offset, long size) {
        slab(offset, size);
        if (!user.equals(pool)) {
            throw new IllegalArgumentException(
                    "Cannot use the buffer: it belongs to another endpoint group. Acquire it from this group's pool.");
        }
        return lease;
    }

    /** Returns a call's number, which is no business of the program's, and leaves 0 in its place. */
    long takeTag() {
        long taken = tag;
        tag = 0;
        return taken;
    }

    /** Empties this buffer and returns its lease, which the caller must release or send. */
    long detach() {
        long detached = lease;
        lease = Native.NONE;
        length = -1;
        LeakGuard current = guard;
        if (current != null) {
            current.unwatch();
            if (!isHolder) {
                slab = null;
                guard = null;
                current.recycle();
            }
        }
        return detached;
    }

    /** Empties a holder. Returns a lease for the next native call on {@code next} to release, which saves a call. */
    long detachForRefill(BufferPool next) {
        if (!isHolder) {
            throw new IllegalArgumentException(
                    "Cannot refill the buffer: it is not a holder. Make one with LeasedBuffer.holder().");
        }
        if (!next.equals(pool)) {
            close();
        }
        return detach();
    }

    /** Points this buffer at a lease. Returns false if that is {@link Native#NONE}. */
    boolean fill(BufferPool owner, long next, @Nullable EndpointCore from) throws RdmaException {
        if (next == Native.NONE) {
            return false;
        }
        Slabs slabs = owner.slabs;
        Slabs.Slab found = slab;
        // Store references only when they change, since each store costs a garbage collector's write barrier.
        if (found == null
                || found.id != slabs.leaseField(next, Abi.LEASE_SLAB)
                || !owner.equals(pool)
                || !Objects.equals(from, core)) {
            slab = slabs.of(next);
            core = from;
            pool = owner;
        }
        start = slabs.leaseField(next, Abi.LEASE_OFFSET);
        length = slabs.leaseField(next, Abi.LEASE_LENGTH);
        tag = slabs.leaseField(next, Abi.LEASE_TAG);
        source = slabs.leaseField(next, Abi.LEASE_SOURCE);
        lease = next;
        Objects.requireNonNull(guard).watch(owner, next);
        return true;
    }

    /** The region checks again, so a race on this object can reach the wrong bytes but no other memory. */
    private Slabs.Slab slab(long offset, long size) {
        Slabs.Slab current = slab;
        if (current == null || (offset | size) < 0 || offset > length - size) {
            throw refusal(offset, size);
        }
        return current;
    }

    private RuntimeException refusal(long offset, long size) {
        if (!isOpen()) {
            return new IllegalStateException(
                    isHolder
                            ? "Cannot use the holder: it was never filled, or was closed or sent. Fill it with"
                                    + " tryReceive or tryAcquire."
                            : "Cannot use the buffer: it was closed or sent. Acquire another, or send a slice to keep"
                                    + " it.");
        }
        return new IndexOutOfBoundsException("Cannot use " + size + " bytes at offset " + offset + ": the buffer has "
                + length + ". Keep the range inside it.");
    }

    private int intLength() {
        if (length() > Integer.MAX_VALUE - Long.BYTES) {
            throw new IllegalStateException("Cannot take all " + length
                    + " bytes at once: Java's arrays and buffers stop at 2 GiB. Take a range.");
        }
        return (int) length();
    }
}
