package io.verbena;

import io.verbena.internal.jni.Abi;
import io.verbena.internal.jni.DirectBuffers;
import io.verbena.internal.jni.Native;
import io.verbena.internal.util.DomainLifetime;
import io.verbena.internal.util.Reclaimer;
import java.nio.ByteBuffer;
import java.nio.file.FileSystems;
import java.nio.file.Path;
import java.util.Objects;

/**
 * A group of memory regions and the queue pairs that may use them ({@code ibv_pd}). Threads may share one.
 *
 * <p>The peer of any queue pair in the domain can reach any region in it, given the region's key and rights.
 */
public final class ProtectionDomain implements AutoCloseable {
    final DomainLifetime lifetime;
    private final Device device;
    private final long handle;
    private final Reclaimer reclaimer;

    ProtectionDomain(Device device, long handle) {
        this.device = device;
        this.handle = handle;
        reclaimer = new Reclaimer(this, "A protection domain", handle);
        lifetime = new DomainLifetime(reclaimer);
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
        return allocate(length, Access.flags(rights), false);
    }

    /**
     * As {@link #allocate}, in huge pages of the system's default size, which register faster and spare the device's
     * address cache.
     *
     * @throws ResourceLimitException if too few are reserved ({@code vm.nr_hugepages})
     */
    public MemoryRegion allocateHuge(long length, Access... rights) throws RdmaException {
        return allocate(length, Access.flags(rights), true);
    }

    private MemoryRegion allocate(long length, int flags, boolean huge) throws RdmaException {
        return new MemoryRegion(
                Native.allocate(handle, length, flags, huge), MemoryRegion.Kind.ACCESSIBLE, false, this, flags);
    }

    /** As {@link #map(Path, long, long, Access...)}, for the whole file. */
    public MemoryRegion map(Path file, Access... rights) throws RdmaException {
        return map(file, true, 0, 0, Access.flags(rights));
    }

    /**
     * Maps part of a file and registers it, so that the device uses the page cache with no copy. With {@link
     * Access#LOCAL_WRITE} what is written goes to the file; otherwise the region is read-only.
     *
     * <p>It cannot be sent inline. If the file is truncated, requests fail or use the old pages, and the region's
     * accessors throw {@link InternalError}, as those of a {@link java.nio.MappedByteBuffer} do. Since Linux 6.5, an
     * RDMA device can write only to files on tmpfs or hugetlbfs, unless the region has {@link Access#ON_DEMAND}.
     *
     * @throws IndexOutOfBoundsException if the range is empty, or not inside the file
     */
    public MemoryRegion map(Path file, long offset, long length, Access... rights) throws RdmaException {
        return map(file, false, offset, length, Access.flags(rights));
    }

    private MemoryRegion map(Path file, boolean whole, long offset, long length, int flags) throws RdmaException {
        long[] info = Native.map(handle, nameOf(file), whole, offset, length, flags);
        return new MemoryRegion(info, MemoryRegion.Kind.ACCESSIBLE, (flags & Abi.ACCESS_LOCAL_WRITE) == 0, this, flags);
    }

    static String nameOf(Path file) {
        if (!file.getFileSystem().equals(FileSystems.getDefault())) {
            throw new IllegalArgumentException(
                    "Cannot map " + file.toUri() + ": it is not a file of the operating system. Copy it to one.");
        }
        return file.toString();
    }

    /**
     * Registers the bytes between a buffer's position and its limit ({@code ibv_reg_mr}), and keeps the buffer alive
     * until the region is closed.
     *
     * <p>On the embedded device, a background thread serves peers' reads, writes and large sends to such a region,
     * which is far slower than with {@link #allocate}.
     *
     * @param buffer from {@link ByteBuffer#allocateDirect} or {@link java.nio.channels.FileChannel#map}, or a slice or
     *     duplicate of one; a file's has the rules of {@link #map(Path, long, long, Access...)}
     * @throws IllegalArgumentException if the buffer is of another kind, or is read-only and the rights allow a write
     */
    public MemoryRegion register(ByteBuffer buffer, Access... rights) throws RdmaException {
        ByteBuffer range = buffer.slice();
        DirectBuffers.requireSelfOwned(range);
        long[] info =
                Native.register(handle, range, flagsFor(range.isReadOnly(), rights), DirectBuffers.mapsFile(range));
        return new MemoryRegion(info, MemoryRegion.Kind.ACCESSIBLE, range.isReadOnly(), this, Access.flags(rights));
    }

    /**
     * Registers foreign memory by its address: a native library's, or a GPU's for GPUDirect. On JDK 22 and later,
     * {@code MemorySegments} does this for a {@code MemorySegment}.
     *
     * <p><b>Verbena cannot keep this memory alive.</b> You must own it, and keep it until the region is closed;
     * otherwise the device may overwrite whatever takes its place, the JVM included. The region's accessors do not
     * work, and it cannot be sent inline.
     */
    public MemoryRegion registerUnsafe(long address, long length, Access... rights) throws RdmaException {
        return foreign(Native.registerForeign(handle, address, length, Access.flags(rights)), rights);
    }

    /**
     * As {@link #registerUnsafe(long, long, Access...)}, for the bytes between any direct buffer's position and its
     * limit.
     */
    public MemoryRegion registerUnsafe(ByteBuffer buffer, Access... rights) throws RdmaException {
        ByteBuffer range = buffer.slice();
        DirectBuffers.requireDirect(range);
        return foreign(Native.register(handle, range, flagsFor(range.isReadOnly(), rights), true), rights);
    }

    private MemoryRegion foreign(long[] info, Access... rights) {
        return new MemoryRegion(info, MemoryRegion.Kind.FOREIGN, false, this, Access.flags(rights));
    }

    static int flagsFor(boolean readOnly, Access... rights) {
        int flags = Access.flags(rights);
        if (readOnly && (flags & Abi.ACCESS_LOCAL_WRITE) != 0) {
            throw new IllegalArgumentException(
                    "Cannot register the memory for writing: it is read-only. Ask for REMOTE_READ at most.");
        }
        return flags;
    }

    /**
     * Registers part of a dma-buf ({@code ibv_reg_dmabuf_mr}), which is how a GPU's driver exports its memory. The
     * region holds the memory, so the descriptor may be closed. Its accessors do not work, and it cannot be sent
     * inline.
     *
     * <p>The embedded device takes any descriptor that can be mapped, such as a memfd.
     */
    public MemoryRegion registerDmaBuf(int descriptor, long offset, long length, Access... rights)
            throws RdmaException {
        return foreign(Native.registerDescriptor(handle, descriptor, offset, length, Access.flags(rights)), rights);
    }

    /** Creates a window that is bound to nothing yet ({@code ibv_alloc_mw}). */
    public MemoryWindow createMemoryWindow(MemoryWindow.Type type) throws RdmaException {
        return new MemoryWindow(
                Native.createWindow(handle, Objects.requireNonNull(type, "type") == MemoryWindow.Type.TYPE_2),
                type,
                lifetime);
    }

    /**
     * Creates a shared receive queue for reliable connections, with 4 segments a receive or as many as the device has.
     */
    public SharedReceiveQueue createSharedReceiveQueue(int depth) throws RdmaException {
        return createSharedReceiveQueue(QueuePairOptions.defaults().receiveDepth(depth));
    }

    /**
     * Creates a shared receive queue ({@code ibv_create_srq}) for queue pairs like these.
     *
     * @param options only the transport, the receive depth and the receive segment count are used
     */
    public SharedReceiveQueue createSharedReceiveQueue(QueuePairOptions options) throws RdmaException {
        return new SharedReceiveQueue(Native.createSharedQueue(handle, options.initAttributes), this);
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
     * Creates a queue pair ({@code ibv_create_qp}). It takes receives at once, and sends once it is connected or if it
     * is for datagrams.
     *
     * @throws IllegalArgumentException if a size is beyond the device's limits, or a queue is of another device
     */
    public QueuePair createQueuePair(CompletionQueue sendQueue, CompletionQueue receiveQueue, QueuePairOptions options)
            throws RdmaException {
        long shared = options.sharedQueue == null ? Native.NONE : options.sharedQueue.handle;
        long[] info =
                Native.createQueuePair(handle, sendQueue.handle, receiveQueue.handle, shared, options.initAttributes);
        return new QueuePair(info, this, sendQueue, receiveQueue, options);
    }

    /** Closes this object. Its regions and queue pairs keep working, and the domain goes with the last of them. */
    @Override
    public void close() {
        reclaimer.close();
    }
}
