package io.verbena;

/**
 * The sizes to ask of a new {@link QueuePair} ({@code ibv_qp_cap}). A device may grant more. Options are immutable:
 * each method returns a changed copy.
 */
public final class QueuePairOptions {
    private static final int DEFAULT_DEPTH = 128;
    // For these two, native code picks what the device can give.
    private static final int DEFAULT_SEGMENTS = 0;
    private static final int DEFAULT_INLINE_SIZE = -1;

    final int sendDepth;
    final int receiveDepth;
    final int sendSegments;
    final int receiveSegments;
    final int inlineSize;

    private QueuePairOptions(int sendDepth, int receiveDepth, int sendSegments, int receiveSegments, int inlineSize) {
        this.sendDepth = sendDepth;
        this.receiveDepth = receiveDepth;
        this.sendSegments = sendSegments;
        this.receiveSegments = receiveSegments;
        this.inlineSize = inlineSize;
    }

    /** Returns depths of 128, with 4 segments a request and 64 inline bytes or as many as the device has. */
    public static QueuePairOptions defaults() {
        return new QueuePairOptions(
                DEFAULT_DEPTH, DEFAULT_DEPTH, DEFAULT_SEGMENTS, DEFAULT_SEGMENTS, DEFAULT_INLINE_SIZE);
    }

    /** Sets how many sends, writes and reads may be posted and not yet polled. */
    public QueuePairOptions sendDepth(int requests) {
        return new QueuePairOptions(
                atLeast(1, requests, "send depth"), receiveDepth, sendSegments, receiveSegments, inlineSize);
    }

    /** Sets how many receives may be posted and not yet polled. */
    public QueuePairOptions receiveDepth(int requests) {
        return new QueuePairOptions(
                sendDepth, atLeast(1, requests, "receive depth"), sendSegments, receiveSegments, inlineSize);
    }

    /** Sets how many segments one send, write or read may have. */
    public QueuePairOptions sendSegments(int segments) {
        return new QueuePairOptions(
                sendDepth, receiveDepth, atLeast(1, segments, "send segment count"), receiveSegments, inlineSize);
    }

    /** Sets how many segments one receive may have. */
    public QueuePairOptions receiveSegments(int segments) {
        return new QueuePairOptions(
                sendDepth, receiveDepth, sendSegments, atLeast(1, segments, "receive segment count"), inlineSize);
    }

    /** Sets how many bytes an {@linkplain SendRequest#inline() inline} request may have. */
    public QueuePairOptions inlineSize(int bytes) {
        return new QueuePairOptions(
                sendDepth, receiveDepth, sendSegments, receiveSegments, atLeast(0, bytes, "inline size"));
    }

    private static int atLeast(int least, int value, String what) {
        if (value < least) {
            throw new IllegalArgumentException(
                    "Cannot set the " + what + " to " + value + ". Use " + least + " or more.");
        }
        return value;
    }
}
