package io.verbena;

import static io.verbena.RawMemory.RAW;

import java.lang.ref.Reference;
import java.nio.ByteBuffer;

/**
 * The outcome of one request ({@code ibv_wc}).
 *
 * <p>One from {@link PollCompletions} is a window on its descriptor, and shows another completion after the next poll.
 * One from {@link CompletionQueue#poll} or {@link CompletionQueue#await} never changes.
 *
 * <p>After a failure only the id, the status, the queue pair number and the vendor error mean anything.
 */
public abstract sealed class Completion {
    /** What kind of request completed ({@code enum ibv_wc_opcode}). */
    public enum Kind {
        /** A send, with or without immediate data. */
        SEND,
        /** An RDMA write, with or without immediate data. */
        WRITE,
        /** An RDMA read. */
        READ,
        /** A receive that a peer's send has filled. */
        RECEIVE,
        /** A receive that a peer's write with immediate data has used up. Its buffer is untouched. */
        RECEIVE_FOR_WRITE,
        /** The request failed, and devices then do not say what it was. Tell by its id. */
        UNKNOWN
    }

    Completion() {}

    abstract int intAt(int offset);

    abstract long longAt(int offset);

    /** Returns the id that the request was posted with ({@code wr_id}). */
    public final long id() {
        return longAt(Abi.COMPLETION_ID);
    }

    /** Returns how the request ended. */
    public final CompletionStatus status() {
        return CompletionStatus.of(intAt(Abi.COMPLETION_STATUS));
    }

    /** Returns whether the status is {@link CompletionStatus#SUCCESS}. */
    public final boolean succeeded() {
        return intAt(Abi.COMPLETION_STATUS) == Abi.STATUS_SUCCESS;
    }

    /**
     * Returns this completion if its request succeeded.
     *
     * @throws FailedCompletionException naming the status and its usual cause, if it did not
     */
    public final Completion check() throws FailedCompletionException {
        if (!succeeded()) {
            throw new FailedCompletionException(this);
        }
        return this;
    }

    /** Returns what kind of request this was. */
    public final Kind kind() {
        if (!succeeded()) {
            return Kind.UNKNOWN;
        }
        return switch (intAt(Abi.COMPLETION_OPCODE)) {
            case Abi.COMPLETED_SEND -> Kind.SEND;
            case Abi.COMPLETED_WRITE -> Kind.WRITE;
            case Abi.COMPLETED_READ -> Kind.READ;
            case Abi.COMPLETED_RECEIVE -> Kind.RECEIVE;
            case Abi.COMPLETED_RECEIVE_WRITE -> Kind.RECEIVE_FOR_WRITE;
            default -> Kind.UNKNOWN;
        };
    }

    /** Returns how many bytes arrived ({@code byte_len}). It is defined for receives and reads only. */
    public final long length() {
        return Integer.toUnsignedLong(intAt(Abi.COMPLETION_LENGTH));
    }

    /** Returns whether the peer's send or write carried immediate data. */
    public final boolean hasImmediate() {
        return succeeded() && (intAt(Abi.COMPLETION_FLAGS) & Abi.COMPLETION_FLAG_IMMEDIATE) != 0;
    }

    /** Returns the number that the peer gave as immediate data, or 0 if it gave none. */
    public final int immediate() {
        return hasImmediate() ? Integer.reverseBytes(intAt(Abi.COMPLETION_IMMEDIATE)) : 0;
    }

    /** Returns the {@linkplain QueuePair#number() number} of the local queue pair that the request was posted to. */
    public final int queuePairNumber() {
        return intAt(Abi.COMPLETION_QUEUE_PAIR);
    }

    /** Returns the device maker's own code for a failure ({@code vendor_err}). */
    public final int vendorError() {
        return intAt(Abi.COMPLETION_VENDOR_ERROR);
    }

    @Override
    public final String toString() {
        return "Completion[id " + id() + ", " + (succeeded() ? kind() : status()) + "]";
    }

    /** An entry of a prepared poll's descriptor. */
    static final class Window extends Completion {
        private final long address;

        @SuppressWarnings("unused") // Being reachable is its job.
        private final NativeMemory memory;

        Window(long address, NativeMemory memory) {
            this.address = address;
            this.memory = memory;
        }

        @Override
        int intAt(int offset) {
            int value = RAW.getInt(address + offset);
            Reference.reachabilityFence(this);
            return value;
        }

        @Override
        long longAt(int offset) {
            long value = RAW.getLong(address + offset);
            Reference.reachabilityFence(this);
            return value;
        }
    }

    /** An entry of a one-shot poll's result. */
    static final class Copy extends Completion {
        private final ByteBuffer entries;
        private final int start;

        Copy(ByteBuffer entries, int start) {
            this.entries = entries;
            this.start = start;
        }

        @Override
        int intAt(int offset) {
            return entries.getInt(start + offset);
        }

        @Override
        long longAt(int offset) {
            return entries.getLong(start + offset);
        }
    }
}
