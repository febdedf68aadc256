package io.verbena;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.reflect.Field;
import java.nio.ByteBuffer;
import java.nio.channels.SelectableChannel;
import java.nio.channels.spi.SelectorProvider;
import org.jspecify.annotations.Nullable;

/** Every native method. Call {@link NativeLibrary#require} first; having a handle proves that someone has. */
final class Native {
    /** Stands for an optional handle that is left out, and for nothing found. */
    static final long NONE = 0;

    private Native() {}

    /** Native code calls this to make what it throws. */
    static Throwable exception(int kind, String message) {
        return switch (kind) {
            case Abi.FAILURE_ARGUMENT -> new IllegalArgumentException(message);
            case Abi.FAILURE_RANGE -> new IndexOutOfBoundsException(message);
            case Abi.FAILURE_UNAVAILABLE -> new RdmaUnavailableException(message);
            case Abi.FAILURE_NO_ROUTE -> new NoRdmaRouteException(message);
            case Abi.FAILURE_ADDRESS_IN_USE -> new AddressInUseException(message);
            case Abi.FAILURE_NOBODY_LISTENING -> new NobodyListeningException(message);
            case Abi.FAILURE_REJECTED -> new ConnectionRejectedException(message, new byte[0]);
            case Abi.FAILURE_TIMEOUT -> new RdmaTimeoutException(message);
            case Abi.FAILURE_LIMIT -> new ResourceLimitException(message);
            case Abi.FAILURE_DEVICE -> new RdmaException(message);
            case Abi.FAILURE_PEER_CLOSED -> new PeerClosedException(message);
            case Abi.FAILURE_LOST -> new ConnectionLostException(message);
            default -> new IllegalStateException(message);
        };
    }

    /** Passes on a data-path call's count, or throws why it failed. */
    static int counted(int result) {
        if (result < 0) {
            throw lastError();
        }
        return result;
    }

    /** As {@link #counted}, for the calls that declare their failures. */
    static long checked(long result) throws RdmaException {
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

    static UncheckedIOException unchecked(RdmaException cause) {
        return new UncheckedIOException(cause.getMessage(), cause);
    }

    static native long fingerprint();

    static native void close(long handle);

    // The data path: these return a negative number on failure.

    static native int postSend(long call, int first, int count);

    static native int postReceive(long call, int first, int count);

    static native int poll(long call);

    static native long postSendAndPoll(long send, int count, long poll);

    static native int arm(long queue, boolean solicitedOnly);

    private static native void throwLastError() throws RdmaException;

    // Verbs. A long[] result is one of the records in Abi.

    static native String deviceNames();

    static native void checkHardware() throws RdmaUnavailableException;

    static native long openDevice(String name) throws RdmaException;

    static native long openDefaultDevice() throws RdmaException;

    static native String deviceName(long device);

    static native long[] deviceInfo(long device);

    static native long[] portInfo(long device, int number) throws RdmaException;

    static native long createDomain(long device) throws RdmaException;

    static native String deviceFirmware(long device);

    static native void checkPort(long device, int number) throws RdmaException;

    static native long[] gids(long device, int number) throws RdmaException;

    static native long[] partitionKeys(long device, int number) throws RdmaException;

    static native String interfaces(long device, int number) throws RdmaException;

    static native String interfaceName(int index);

    static native long subscribe(long device) throws RdmaException;

    static native long[] nextDeviceEvent(long subscription);

    static native void checkFaults(long device) throws RdmaException;

    static native void setPortDown(boolean down) throws RdmaException;

    static native void cut(long queuePair) throws RdmaException;

    static native void failNext(long queuePair, int status) throws RdmaException;

    static native void dropDatagrams(long queuePair, long count, long chance, long seed) throws RdmaException;

    static native long[] allocate(long domain, long length, int access, boolean huge) throws RdmaException;

    static native long[] map(long domain, String path, boolean whole, long offset, long length, int access)
            throws RdmaException;

    static native long[] register(long domain, ByteBuffer buffer, int access, boolean fragile) throws RdmaException;

    static native long[] registerForeign(long domain, long address, long length, int access) throws RdmaException;

    static native long[] registerDescriptor(long domain, int descriptor, long offset, long length, int access)
            throws RdmaException;

    static native void prefetch(long region, long address, int length) throws RdmaException;

    static native long[] createWindow(long domain, boolean isType2) throws RdmaException;

    static native ByteBuffer view(long address, int length);

    static native @Nullable Object readField(Object object, Field field);

    static native long createChannel(long device) throws RdmaException;

    static native long nextChannelEvent(long channel) throws RdmaException;

    static native long[] createQueue(long device, int capacity, long channel) throws RdmaException;

    static native long prepareToSleep(long queue) throws RdmaException;

    static native byte[] pollOnce(long queue, int limit) throws RdmaException;

    static native long[] createQueuePair(long domain, long sendQueue, long receiveQueue, long sharedQueue, long[] wish)
            throws RdmaException;

    static native long[] queryQueuePair(long queuePair) throws RdmaException;

    static native void modifyQueuePair(long queuePair, long[] change, long[] route) throws RdmaException;

    static native void resetQueuePair(long queuePair) throws RdmaException;

    static native long[] queuePairAddress(long queuePair) throws RdmaException;

    static native long[] routeTo(long queuePair, long[] peer) throws RdmaException;

    static native void connectQueuePair(long queuePair, long[] peer, long[] route, long[] retries) throws RdmaException;

    static native long[] replyDestination(long queuePair, byte[] arrival) throws RdmaException;

    static native long createAddressHandle(long queuePair, long[] route) throws RdmaException;

    static native void setAttached(long queuePair, long high, long low, int lid, boolean attached) throws RdmaException;

    static native long[] createSharedQueue(long domain, long[] wish) throws RdmaException;

    static native int sharedQueueLimit(long queue) throws RdmaException;

    static native void setSharedQueueLimit(long queue, int limit) throws RdmaException;

    static native long bindWindow(long queuePair, long[] request) throws RdmaException;

    static native long[] prepareSend(long queuePair, long[] requests) throws RdmaException;

    static native long[] prepareReceive(long queuePair, long[] requests) throws RdmaException;

    static native long[] preparePoll(long queue, int limit) throws RdmaException;

    static native int postSendOnce(long queuePair, long[] requests) throws RdmaException;

    static native int postReceiveOnce(long queuePair, long[] requests) throws RdmaException;

    // The connection manager. A token comes back in the events of the object that was given it.

    static native long createEventChannel() throws RdmaException;

    static native long[] nextEvent(long channel);

    static native long listen(String address, long device, int purpose, int typeOfService, long channel, long token)
            throws RdmaException;

    static native String listenerAddress(long listener);

    static native long takeRequest(long listener, long channel, long token) throws RdmaException;

    static native long resolve(
            String address,
            String source,
            long device,
            int purpose,
            int typeOfService,
            long nanos,
            long channel,
            long token)
            throws RdmaException;

    static native long openDeviceOf(long connection) throws RdmaException;

    static native String connectionAddress(long connection, boolean remote);

    static native int connectionState(long connection);

    static native int connectionPort(long connection);

    static native long[] destination(long connection);

    static native boolean wasEstablished(long connection);

    static native void throwFailure(long connection) throws RdmaException;

    static native byte[] privateData(long connection);

    static native void establish(
            long connection, boolean accepting, long queuePair, byte[] privateData, long[] retries, long nanos)
            throws RdmaException;

    static native void reject(long connection, byte[] privateData) throws RdmaException;

    static native void disconnect(long connection);

    // Endpoints. A token names a future, and is 0 for none.

    static native long[] openGroup(long[] settings, long device) throws RdmaException;

    static native boolean progressGroup(long group) throws RdmaException;

    static native long groupBackoffNanos(long group);

    static native long armGroup(long group) throws RdmaException;

    static native long[] takeResults(long group);

    static native void throwFailedResult(long group) throws RdmaException;

    static native boolean cancel(long group, long owner, long token);

    static native long[] counters(long group, long mailbox);

    static native long[] openAcceptor(long group, String address, boolean isTagged) throws RdmaException;

    static native void closeAcceptor(long group, long door);

    static native long acceptEndpoint(long group, long door, long token);

    static native long connectEndpoint(long group, String addresses, long token);

    static native String describeEndpoint(long group, long mailbox, long peer);

    static native long[] endpointIds(long group);

    static native void shutDownEndpoint(long group, long mailbox, long nanos, long token);

    static native long insertPeer(long group, long mailbox, String addresses, long identity);

    static native void removePeer(long group, long mailbox, long peer);

    static native long allocateShared(long group, long length, int rights) throws RdmaException;

    static native long mapShared(long group, String path, long offset, long length) throws RdmaException;

    static native long[] viewSlab(long group, long slab) throws RdmaException;

    static native long[] share(long group, long mailbox, long lease) throws RdmaException;

    static native void throwOverBudget(long group, long length) throws ResourceLimitException;

    static native void trimPool(long group);

    // Their data path, which returns a negative number on failure. Some first end the lease called ended.

    static native long acquire(long group, long length, long ended, long token);

    static native long slice(long group, long lease, long offset, long length);

    static native long release(long group, long lease);

    static native long sendMessage(
            long group, long mailbox, long peer, long lease, long length, long tag, int mode, long token);

    static native long tryReceiveMessage(long group, long mailbox, long peer, long tag, long mask, long ended);

    static native long receiveMessage(long group, long mailbox, long peer, long tag, long mask, long token);

    static native long startTransfer(
            long group,
            long mailbox,
            int opcode,
            long lease,
            long offset,
            long length,
            long address,
            int key,
            long operand,
            long swap,
            long token,
            boolean isFirst,
            boolean isLast);

    static native long hasFinished(long group, long mailbox, long ticket, long token);

    // Sleeping.

    static native long createWaker() throws RdmaException;

    static native void wake(long waker);

    static native long stamp(long object);

    static native void raise(long object);

    static native void sleep(long object, long stamp, long waker, long nanos) throws RdmaException;

    static native boolean watch(long object, long stamp) throws RdmaException;

    static native long[] nextReady(long nanos) throws RdmaException;

    // Sockets.

    static native long[] connectStream(String remote, String source, long device, long[] settings) throws RdmaException;

    static native String describeStream(long stream);

    static native ByteBuffer viewStream(long address, int length);

    static native void keepStreamAlive(long stream, long periodNanos);

    static native void disconnectStream(long stream, boolean abruptly);

    static native long[] streamTotals();

    static native long openStreamListener(String address, long device, long[] settings, byte[] welcome) throws RdmaException;

    static native int streamListenerPort(long doorman);

    static native void setListenerReceiveBuffer(long doorman, long bytes);

    static native long[] acceptStream(long doorman) throws RdmaException;

    static native long openSelector() throws RdmaException;

    static native void setSelectorEntry(long selector, int token, long source, int descriptor, int interest)
            throws RdmaException;

    static native SelectorProvider jdkProvider();

    static native int descriptorOf(SelectableChannel channel);

    static native void releaseChannel(SelectableChannel channel) throws IOException;

    // Their data path: these return a negative number on failure.

    static native long isStreamConnected(long stream);

    static native long peekStream(long stream);

    static native long consumeStream(long stream, int length);

    static native long claimStream(long stream);

    static native long commitStream(long stream, int length);

    static native long streamAvailable(long stream);

    static native long shutDownStream(long stream, boolean reads);

    static native long armStream(long stream, int interest);

    static native long pollSelector(long selector, int how);

    static native long selectorResult(long selector, int index);
}
