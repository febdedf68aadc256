package io.verbena;

import java.nio.ByteBuffer;

/**
 * A group of memory regions and the queue pairs that may use them ({@code ibv_pd}). Threads may share one.
 *
 * <p>The peer of any queue pair in the domain can reach any region in it, given the region's key and rights.
 */
public final class ProtectionDomain implements AutoCloseable {
    private final Device device;
    private final long handle;

    ProtectionDomain(Device device, long handle) {
        this.device = device;
        this.handle = handle;
    }

    /** Returns the device that this domain was made on. */
    public Device device() {
        return device;
    }

    /**
     * Allocates zeroed, page-aligned memory and registers it ({@code ibv_reg_mr}). This is slow, so allocate a few
     * large regions early. On the embedded device, peers reach such a region directly.
     *
     * @throws ResourceLimitException if the process may not lock, or the machine does not have, that much memory
     */
    public MemoryRegion allocate(long length, Access... rights) throws RdmaException {
        return new MemoryRegion(Native.allocate(handle, length, Access.flags(rights)), length, true, false);
    }

    /**
     * Registers the bytes between a buffer's position and its limit ({@code ibv_reg_mr}), and keeps the buffer alive
     * until the region is closed.
     *
     * <p>On the embedded device, a background thread serves peers' reads, writes and large sends to such a region,
     * which is far slower than with {@link #allocate}.
     *
     * @param buffer from {@link ByteBuffer#allocateDirect}, or a slice or duplicate of one
     * @throws IllegalArgumentException if the buffer is of another kind, or is read-only and the rights allow a write
     */
    public MemoryRegion register(ByteBuffer buffer, Access... rights) throws RdmaException {
        ByteBuffer range = buffer.slice();
        DirectBuffers.requireSelfOwned(range);
        int flags = Access.flags(rights);
        if (range.isReadOnly() && (flags & ~Abi.ACCESS_REMOTE_READ) != 0) {
            throw new IllegalArgumentException(
                    "Cannot register the buffer for writing: it is read-only. Ask for REMOTE_READ at most.");
        }
        return new MemoryRegion(Native.register(handle, range, flags), range.capacity(), false, range.isReadOnly());
    }

    /**
     * Creates a queue pair with {@linkplain QueuePairOptions#defaults() the default sizes} and one completion queue.
     */
    public QueuePair createQueuePair(CompletionQueue queue) throws RdmaException {
        return createQueuePair(queue, queue, QueuePairOptions.defaults());
    }

    /** Creates a queue pair whose sends and receives complete on one queue. */
    public QueuePair createQueuePair(CompletionQueue queue, QueuePairOptions options) throws RdmaException {
        return createQueuePair(queue, queue, options);
    }

    /**
     * Creates a reliable connected queue pair ({@code ibv_create_qp}). It takes receives at once, and sends once it has
     * been given to a {@link Connection}.
     *
     * @throws IllegalArgumentException if a size is beyond the device's limits, or a queue is of another device
     */
    public QueuePair createQueuePair(CompletionQueue sendQueue, CompletionQueue receiveQueue, QueuePairOptions options)
            throws RdmaException {
        return new QueuePair(Native.createQueuePair(
                handle,
                sendQueue.handle,
                receiveQueue.handle,
                options.sendDepth,
                options.receiveDepth,
                options.sendSegments,
                options.receiveSegments,
                options.inlineSize));
    }

    /** Closes this object. Its regions and queue pairs keep working, and the domain goes with the last of them. */
    @Override
    public void close() {
        Native.close(handle);
    }
}
