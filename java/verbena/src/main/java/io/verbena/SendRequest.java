package io.verbena;

import java.util.List;

/**
 * Describes a send, an RDMA write or an RDMA read ({@code ibv_send_wr}), for {@link QueuePair#prepareSend} or {@link
 * QueuePair#postSend}.
 *
 * <p>A request is immutable: each method returns a changed copy. It starts with id 0 and, as in C, is <b>not
 * signaled</b>, so it makes no completion unless it fails. A range outside its region throws {@link
 * IndexOutOfBoundsException}.
 */
public final class SendRequest extends WorkRequest {
    final Opcode opcode;
    final int flags;
    private final int immediate;
    private final long remoteAddress;
    private final int remoteKey;

    private SendRequest(
            long id, List<Range> ranges, Opcode opcode, int flags, int immediate, long remoteAddress, int remoteKey) {
        super(id, ranges);
        this.opcode = opcode;
        this.flags = flags;
        this.immediate = immediate;
        this.remoteAddress = remoteAddress;
        this.remoteKey = remoteKey;
    }

    /** Returns a send of no bytes, which is useful with {@link #immediate}. */
    public static SendRequest send() {
        return new SendRequest(0, List.of(), Opcode.SEND, 0, 0, 0, 0);
    }

    /** Returns a send of part of a region, into the peer's next receive. */
    public static SendRequest send(MemoryRegion region, long offset, int length) {
        return of(Opcode.SEND, new Range(region, offset, length), 0, 0);
    }

    /**
     * Returns a write of part of a region to the peer's memory.
     *
     * @param remoteAddress the {@linkplain MemoryRegion#address() address} of the peer's region, plus an offset in it
     * @param remoteKey that region's {@linkplain MemoryRegion#remoteKey() key}; it needs {@link Access#REMOTE_WRITE}
     */
    public static SendRequest write(MemoryRegion region, long offset, int length, long remoteAddress, int remoteKey) {
        return of(Opcode.WRITE, new Range(region, offset, length), remoteAddress, remoteKey);
    }

    /**
     * Returns a read of the peer's memory into part of a region, which needs {@link Access#LOCAL_WRITE}.
     *
     * @param remoteAddress the {@linkplain MemoryRegion#address() address} of the peer's region, plus an offset in it
     * @param remoteKey that region's {@linkplain MemoryRegion#remoteKey() key}; it needs {@link Access#REMOTE_READ}
     */
    public static SendRequest read(MemoryRegion region, long offset, int length, long remoteAddress, int remoteKey) {
        return of(Opcode.READ, new Range(region, offset, length), remoteAddress, remoteKey);
    }

    private static SendRequest of(Opcode opcode, Range range, long remoteAddress, int remoteKey) {
        return new SendRequest(0, List.of(range), opcode, 0, 0, remoteAddress, remoteKey);
    }

    /** Adds a segment of local memory after the others. The peer sees one run of bytes. */
    public SendRequest and(MemoryRegion region, long offset, int length) {
        return new SendRequest(
                id, rangesAnd(region, offset, length), opcode, flags, immediate, remoteAddress, remoteKey);
    }

    /** Sets the number that comes back as {@link Completion#id()}. */
    public SendRequest id(long value) {
        return new SendRequest(value, ranges, opcode, flags, immediate, remoteAddress, remoteKey);
    }

    /**
     * Makes a send or a write carry 32 bits to the peer's {@link Completion#immediate()}. A write then uses up one of
     * the peer's receives.
     */
    public SendRequest immediate(int value) {
        return new SendRequest(id, ranges, opcode.withImmediate(), flags, value, remoteAddress, remoteKey);
    }

    /** Asks for a completion. Signal at least one request in every {@link QueuePair#sendDepth()}. */
    public SendRequest signaled() {
        return with(Abi.SEND_FLAG_SIGNALED);
    }

    /**
     * Has the bytes copied during the post, so that the memory can be reused at once. It is for sends and writes of up
     * to {@link QueuePair#inlineSize()} bytes, and lowers their latency on hardware.
     */
    public SendRequest inline() {
        return with(Abi.SEND_FLAG_INLINE);
    }

    /** Makes the peer's completion raise an event even if its queue is armed for solicited ones only. */
    public SendRequest solicited() {
        return with(Abi.SEND_FLAG_SOLICITED);
    }

    /** Holds the request back until the earlier reads on its queue have finished. */
    public SendRequest fenced() {
        return with(Abi.SEND_FLAG_FENCE);
    }

    private SendRequest with(int flag) {
        return new SendRequest(id, ranges, opcode, flags | flag, immediate, remoteAddress, remoteKey);
    }

    @Override
    void encodeFields(long[] out, int at) {
        out[at] = opcode.code;
        out[at + 1] = flags;
        out[at + 2] = immediate;
        out[at + 3] = remoteAddress;
        out[at + 4] = remoteKey;
    }
}
