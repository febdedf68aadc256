package io.verbena.internal.jni;

import io.verbena.AddressInUseException;
import io.verbena.ConnectionLostException;
import io.verbena.ConnectionRejectedException;
import io.verbena.NoRdmaRouteException;
import io.verbena.NobodyListeningException;
import io.verbena.PeerClosedException;
import io.verbena.RdmaException;
import io.verbena.RdmaTimeoutException;
import io.verbena.RdmaUnavailableException;
import io.verbena.ResourceLimitException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.reflect.Field;
import java.nio.ByteBuffer;
import java.nio.channels.SelectableChannel;
import java.nio.channels.spi.SelectorProvider;
import org.jspecify.annotations.Nullable;

/** Every native method. Call {@link NativeLibrary#require} first; a caller that holds a handle need not. */
public final class Native {
    /** Stands for an optional handle that is left out, and for nothing found. */
    public static final long NONE = 0;

    private Native() {}

    /** Native code calls this to make what it throws. */
    static Throwable exception(int kind, String message) {
        return switch (kind) {
            case Abi.FAILURE_ARGUMENT -> new IllegalArgumentException(message);
            case Abi.FAILURE_RANGE -> new IndexOutOfBoundsException(message);
            case Abi.FAILURE_UNAVAILABLE -> Exceptions.create(RdmaUnavailableException.class, message);
            case Abi.FAILURE_NO_ROUTE -> Exceptions.create(NoRdmaRouteException.class, message);
            case Abi.FAILURE_ADDRESS_IN_USE -> Exceptions.create(AddressInUseException.class, message);
            case Abi.FAILURE_NOBODY_LISTENING -> Exceptions.create(NobodyListeningException.class, message);
            case Abi.FAILURE_REJECTED -> Exceptions.create(ConnectionRejectedException.class, message);
            case Abi.FAILURE_TIMEOUT -> Exceptions.create(RdmaTimeoutException.class, message);
            case Abi.FAILURE_LIMIT -> Exceptions.create(ResourceLimitException.class, message);
            case Abi.FAILURE_DEVICE -> Exceptions.create(RdmaException.class, message);
            case Abi.FAILURE_PEER_CLOSED -> Exceptions.create(PeerClosedException.class, message);
            case Abi.FAILURE_LOST -> Exceptions.create(ConnectionLostException.class, message);
            default -> new IllegalStateException(message);
        };
    }

    /** Passes on a data-path call's count, or throws why it failed. */
    public static int checkedCount(int result) {
        if (result < 0) {
            throw lastError();
        }
        return result;
    }

    /** As {@link #checkedCount}, for the calls that declare their failures. */
    public static long checked(long result) throws RdmaException {
        if (result < 0) {
            throwLastError();
        }
        return result;
    }

    private static RuntimeException lastError() {
        try {
            throwLastError();
            return new IllegalStateException("A native call failed and left no reason.");
        } catch (RdmaException e) {
            return unchecked(e);
        }
    }

    public static UncheckedIOException unchecked(RdmaException cause) {
        return new UncheckedIOException(cause.getMessage(), cause);
    }

    static native long fingerprint();

    /** Returns the address of a function of the C ABI, in the copy of the library that this class is bound to. */
    static native long exportAddress(String name);

    public static native void close(long handle);

    // The data path: these return a negative number on failure.

    static native int postSend(long call, int first, int count);

    static native int postReceive(long call, int first, int count);

    static native int poll(long call);

    static native long postSendAndPoll(long send, int count, long poll);

    public static native int arm(long queue, boolean solicitedOnly);

    private static native void throwLastError() throws RdmaException;

    // Verbs. A long[] result is one of the records in Abi.

    public static native String deviceNames();

    public static native void checkHardware() throws RdmaUnavailableException;

    public static native long openDevice(String name) throws RdmaException;

    public static native long openDefaultDevice() throws RdmaException;

    public static native String deviceName(long device);

    public static native long[] deviceInfo(long device);

    public static native long[] portInfo(long device, int number) throws RdmaException;

    public static native long createDomain(long device) throws RdmaException;

    public static native String deviceFirmware(long device);

    public static native void checkPort(long device, int number) throws RdmaException;

    public static native long[] gids(long device, int number) throws RdmaException;

    public static native long[] partitionKeys(long device, int number) throws RdmaException;

    public static native String interfaces(long device, int number) throws RdmaException;

    public static native String interfaceName(int index);

    public static native long subscribe(long device) throws RdmaException;

    public static native long[] nextDeviceEvent(long subscription);

    public static native void checkFaults(long device) throws RdmaException;

    public static native void setPortDown(boolean down) throws RdmaException;

    public static native void cut(long queuePair) throws RdmaException;

    public static native void failNext(long queuePair, int status) throws RdmaException;

    public static native void dropDatagrams(long queuePair, long count, long chance, long seed) throws RdmaException;

    public static native long[] allocate(long domain, long length, int access, boolean huge) throws RdmaException;

    public static native long[] map(long domain, String path, boolean whole, long offset, long length, int access)
            throws RdmaException;

    public static native long[] register(long domain, ByteBuffer buffer, int access, boolean mayFault)
            throws RdmaException;

    public static native long[] registerForeign(long domain, long address, long length, int access)
            throws RdmaException;

    public static native long[] registerDescriptor(long domain, int descriptor, long offset, long length, int access)
            throws RdmaException;

    public static native void prefetch(long region, long address, int length) throws RdmaException;

    public static native long[] createWindow(long domain, boolean isType2) throws RdmaException;

    public static native ByteBuffer view(long address, int length);

    /** Copies from a mapped file, and returns false if that has been truncated. */
    public static native boolean copyMapped(long from, long to, int length);

    /** How much closed objects hold, until they are collected, of the limit that they are nearest to. */
    public static native long uncollectedMillionths();

    static native @Nullable Object readField(Object object, Field field);

    public static native long createChannel(long device) throws RdmaException;

    public static native long nextChannelEvent(long channel) throws RdmaException;

    public static native long[] createQueue(long device, int capacity, long channel) throws RdmaException;

    public static native long[] createQueueOn(int vector, long device, int capacity, long channel) throws RdmaException;

    public static native long prepareToSleep(long queue) throws RdmaException;

    public static native long[] createQueuePair(
            long domain, long sendQueue, long receiveQueue, long sharedQueue, long[] initAttributes)
            throws RdmaException;

    public static native long[] queryQueuePair(long queuePair) throws RdmaException;

    public static native void modifyQueuePair(long queuePair, long[] change, long[] route) throws RdmaException;

    public static native void resetQueuePair(long queuePair) throws RdmaException;

    public static native long[] queuePairAddress(long queuePair) throws RdmaException;

    public static native long[] routeTo(long queuePair, long[] peer) throws RdmaException;

    public static native void connectQueuePair(long queuePair, long[] peer, long[] route, long[] retries)
            throws RdmaException;

    public static native long[] replyDestination(long queuePair, byte[] arrival) throws RdmaException;

    public static native long createAddressHandle(long queuePair, long[] route) throws RdmaException;

    public static native void setAttached(long queuePair, long high, long low, int lid, boolean attached)
            throws RdmaException;

    public static native long[] createSharedQueue(long domain, long[] initAttributes) throws RdmaException;

    public static native int sharedQueueLimit(long queue) throws RdmaException;

    public static native void setSharedQueueLimit(long queue, int limit) throws RdmaException;

    public static native long bindWindow(long queuePair, long[] request) throws RdmaException;

    public static native long[] prepareSend(long queuePair, long[] requests) throws RdmaException;

    public static native long[] prepareReceive(long queuePair, long[] requests) throws RdmaException;

    public static native long[] preparePoll(long queue, int limit) throws RdmaException;

    static native long scratchAddress();

    public static native long postArray(long queue, boolean isSend, long[] requests) throws RdmaException;

    public static native long postScratch(long queue, boolean isSend, int block, int length);

    public static native long pollScratch(long queue, int limit, int block);

    // The connection manager. A token comes back in the events of the object that was given it.

    public static native long createEventChannel() throws RdmaException;

    public static native long[] nextEvent(long channel);

    public static native long listen(
            String address, long device, int purpose, int typeOfService, long channel, long token) throws RdmaException;

    public static native String listenerAddress(long listener);

    public static native long takeRequest(long listener, long channel, long token) throws RdmaException;

    public static native long resolve(
            String address,
            String source,
            long device,
            int purpose,
            int typeOfService,
            long nanos,
            long channel,
            long token)
            throws RdmaException;

    public static native long openDeviceOf(long connection) throws RdmaException;

    public static native String connectionAddress(long connection, boolean remote);

    public static native int connectionState(long connection);

    public static native int connectionPort(long connection);

    public static native long[] destination(long connection);

    public static native boolean wasEstablished(long connection);

    public static native void throwFailure(long connection) throws RdmaException;

    public static native byte[] privateData(long connection);

    public static native void establish(
            long connection, boolean accepting, long queuePair, byte[] privateData, long[] retries, long nanos)
            throws RdmaException;

    public static native void reject(long connection, byte[] privateData) throws RdmaException;

    public static native void disconnect(long connection);

    // Endpoints. A token names a future, and is 0 for none.

    public static native long[] openGroup(long[] settings, long device) throws RdmaException;

    public static native boolean progressGroup(long group) throws RdmaException;

    public static native long groupBackoffNanos(long group);

    public static native long armGroup(long group) throws RdmaException;

    public static native long[] takeResults(long group);

    public static native void throwFailedResult(long group) throws RdmaException;

    public static native boolean cancel(long group, long owner, long peer, long token);

    public static native boolean hasConnectionEnded(long group, long endpointId, long peer);

    public static native void checkEndpoint(long group, long endpointId) throws RdmaException;

    /** As {@link #acquire} with a token, for a send. The wait also ends if the endpoint closes or fails. */
    public static native long acquireForSend(long group, long endpointId, long length, boolean isCopy, long token)
            throws RdmaException;

    public static native boolean doReceivesAwaitMemory(long group);

    public static native void failGroup(long group, String cause);

    public static native long[] counters(long group, long endpointId);

    public static native long[] openAcceptor(long group, String address, int kind) throws RdmaException;

    public static native void closeAcceptor(long group, long acceptor);

    public static native long acceptEndpoint(long group, long acceptor, long token);

    public static native long connectEndpoint(long group, String addresses, boolean isRpc, long token);

    public static native String describeEndpoint(long group, long endpointId, long peer);

    public static native long[] endpointIds(long group);

    public static native void shutDownEndpoint(long group, long endpointId, long nanos, long token);

    public static native long insertPeer(long group, long endpointId, String addresses, long identity);

    public static native void removePeer(long group, long endpointId, long peer);

    public static native long allocateShared(long group, long length, int rights) throws RdmaException;

    public static native long mapShared(long group, String path, long offset, long length) throws RdmaException;

    public static native long[] viewSlab(long group, long slab) throws RdmaException;

    public static native long[] share(long group, long endpointId, long lease, long length) throws RdmaException;

    public static native void throwOverBudget(long group, long length) throws ResourceLimitException;

    public static native void trimPool(long group);

    // Their data path, which returns a negative number on failure. Some first release the lease toRelease.

    public static native long acquire(
            long group, long length, boolean isCopy, boolean isInTurn, long toRelease, long token);

    public static native long slice(long group, long lease, long offset, long length);

    public static native long release(long group, long lease);

    public static native long sendMessage(
            long group,
            long endpointId,
            long peer,
            long prefix,
            long lease,
            long length,
            long tag,
            int mode,
            long token);

    public static native long tryReceiveMessage(
            long group, long endpointId, long peer, long tag, long mask, long toRelease);

    public static native long receiveMessage(long group, long endpointId, long peer, long tag, long mask, long token);

    public static native long startTransfer(
            long group,
            long endpointId,
            int opcode,
            long lease,
            long offset,
            long length,
            long address,
            int key,
            boolean isReadable,
            long operand,
            long swap,
            long token,
            boolean isFirst,
            boolean isLast);

    public static native long hasFinished(long group, long endpointId, long ticket, long token);

    // Sleeping. An object's stamp changes whenever it may have become ready, and a sleep ends once it has changed.

    public static native long createWaker() throws RdmaException;

    public static native void wake(long waker);

    public static native long stamp(long object);

    public static native void raise(long object);

    /** Offers this thread's core to others, unless that has lately been slow there. Returns whether it did. */
    public static native boolean tryYield();

    public static native void sleep(long object, long stamp, long waker, long nanos) throws RdmaException;

    /** Sleeps for a millisecond at most, since it has no waker to end it. */
    public static native void sleepBriefly(long object, long stamp, long nanos);

    public static native long descriptorLimit();

    public static native long lockableBytes();

    /** Returns something to sleep on until a kernel descriptor can be read, or else written. */
    public static native long openReadiness(int descriptor, boolean awaitsWriting) throws RdmaException;

    public static native boolean watch(long object, long stamp) throws RdmaException;

    public static native long[] nextReady(long nanos) throws RdmaException;

    // Sockets.

    public static native long[] connectStream(String remote, String source, long device, long[] settings)
            throws RdmaException;

    public static native String describeStream(long stream);

    public static native ByteBuffer viewStream(long stream);

    public static native void setStreamSendBuffer(long stream, long bytes);

    public static native void keepStreamAlive(long stream, long periodNanos);

    public static native void disconnectStream(long stream, boolean abruptly);

    /** Returns the bytes sent and received over RDMA, and the connections made over RDMA and over TCP. */
    public static native long[] socketTotals();

    public static native long countSocketEvent(int event);

    public static native long addTcpSocket(String local, String remote, int reason, String detail);

    public static native long removeTcpSocket(long number);

    static native void trustUsers(String list);

    public static native void serveStatus(String command) throws RdmaException;

    public static native void stopServingStatus();

    public static native String statusHeadings();

    public static native String statusTotals(String kind, String name);

    public static native String statusOfProcesses(int id) throws RdmaException;

    public static native String hostLimits();

    public static native long openStreamListener(String address, long device, long[] settings, byte[] acceptFilter)
            throws RdmaException;

    public static native int streamListenerPort(long streamListener);

    public static native void setListenerBacklog(long streamListener, long size);

    public static native void setListenerReceiveBuffer(long streamListener, long bytes);

    public static native long[] acceptStream(long streamListener) throws RdmaException;

    public static native long openSelector() throws RdmaException;

    public static native void setSelectorEntry(long selector, int token, long source, int descriptor, int interest)
            throws RdmaException;

    public static native SelectorProvider jdkProvider();

    public static native int descriptorOf(SelectableChannel channel);

    public static native void releaseChannel(SelectableChannel channel) throws IOException;

    // Their data path: these return a negative number on failure.

    public static native long isStreamConnected(long stream);

    public static native long peekStream(long stream);

    public static native long consumeStream(long stream, int length);

    public static native long claimStream(long stream, int wanted);

    public static native long commitStream(long stream, int length);

    public static native long streamAvailable(long stream);

    public static native long shutDownStream(long stream, boolean reads);

    public static native long armStream(long stream, int interest);

    public static native long pollSelector(long selector, int pass);

    public static native long selectorResult(long selector, int index);
}
