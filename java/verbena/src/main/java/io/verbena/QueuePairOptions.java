package io.verbena;

import io.verbena.internal.jni.Abi;
import io.verbena.internal.util.Settings;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * What to ask of a new {@link QueuePair} ({@code ibv_qp_init_attr}). A device may grant greater sizes. Options are
 * immutable: each method returns a changed copy.
 */
public final class QueuePairOptions {
    /** The queue key that the connection manager uses, for datagram services and multicast groups. */
    public static final int DEFAULT_QUEUE_KEY = Abi.DEFAULTS_QUEUE_KEY;

    private static final int DEFAULT_DEPTH = 128;

    final long[] initAttributes;
    final @Nullable SharedReceiveQueue sharedQueue;

    private QueuePairOptions(long[] initAttributes, @Nullable SharedReceiveQueue sharedQueue) {
        this.initAttributes = initAttributes;
        this.sharedQueue = sharedQueue;
    }

    /**
     * Returns a reliable connected queue pair on the first active port, with depths of 128, and with 4 segments a
     * request and 64 inline bytes or as many as the device has.
     */
    public static QueuePairOptions defaults() {
        return new QueuePairOptions(new long[Abi.INIT_FIELDS], null)
                .transport(Transport.RELIABLE_CONNECTED)
                .sendDepth(DEFAULT_DEPTH)
                .receiveDepth(DEFAULT_DEPTH)
                .queueKey(DEFAULT_QUEUE_KEY)
                .with(Abi.INIT_INLINE_SIZE, -1)
                .with(Abi.INIT_GID_INDEX, -1);
    }

    /** Sets the transport. */
    public QueuePairOptions transport(Transport value) {
        return with(Abi.INIT_TRANSPORT, value.code);
    }

    /** Sets how many requests may be posted to the send queue and not yet polled. */
    public QueuePairOptions sendDepth(int requests) {
        return with(Abi.INIT_SEND_DEPTH, Settings.atLeast(requests, 1, "send depth"));
    }

    /** Sets how many receives may be posted and not yet polled. */
    public QueuePairOptions receiveDepth(int requests) {
        return with(Abi.INIT_RECEIVE_DEPTH, Settings.atLeast(requests, 1, "receive depth"));
    }

    /** Sets how many segments one send, write or read may have. */
    public QueuePairOptions sendSegments(int segments) {
        return with(Abi.INIT_SEND_SEGMENTS, Settings.atLeast(segments, 1, "send segment count"));
    }

    /** Sets how many segments one receive may have. A datagram's header takes one more of the device's. */
    public QueuePairOptions receiveSegments(int segments) {
        return with(Abi.INIT_RECEIVE_SEGMENTS, Settings.atLeast(segments, 1, "receive segment count"));
    }

    /** Sets how many bytes an {@linkplain SendRequest#inline() inline} request may have. */
    public QueuePairOptions inlineSize(int bytes) {
        return with(Abi.INIT_INLINE_SIZE, Settings.atLeast(bytes, 0, "inline size"));
    }

    /** Has it take its receives from a queue of the same domain and transport. The receive sizes then do not count. */
    public QueuePairOptions sharedReceiveQueue(SharedReceiveQueue queue) {
        return new QueuePairOptions(initAttributes, Objects.requireNonNull(queue, "queue"));
    }

    /** Sets the port, counted from 1. A {@link Connection} uses the one that its address leads to instead. */
    public QueuePairOptions port(int value) {
        return with(Abi.INIT_PORT, Settings.within(value, 1, 255, "port"));
    }

    /** Sets which of {@link Port#gids()} it sends from, in place of the one that Verbena would pick. */
    public QueuePairOptions gidIndex(int value) {
        return with(Abi.INIT_GID_INDEX, Settings.within(value, 0, 255, "GID index"));
    }

    /** Sets which of {@link Port#partitionKeys()} it uses. The default is 0. */
    public QueuePairOptions partitionKeyIndex(int value) {
        return with(Abi.INIT_PARTITION_KEY_INDEX, Settings.within(value, 0, 0xffff, "partition key index"));
    }

    /** Sets the key that datagrams to it must carry (its Q_Key). Others are dropped. */
    public QueuePairOptions queueKey(int value) {
        return with(Abi.INIT_QUEUE_KEY, Integer.toUnsignedLong(value));
    }

    private QueuePairOptions with(int index, long value) {
        return new QueuePairOptions(Settings.with(initAttributes, index, value), sharedQueue);
    }
}
