package io.verbena;

import static io.verbena.internal.jni.RawMemory.RAW;

import java.lang.ref.Reference;
import java.util.List;

/**
 * What {@link PostSend.Request} and {@link PostReceive.Request} share: a place in a descriptor, and segments.
 *
 * <p>Each subclass declares its own chained setters, such as {@code offset}, and forwards them to {@link Segment}.
 * Compiled callers link to a method by its return type, so those cannot be inherited.
 */
abstract class PreparedRequest {
    /** It also keeps the memory at {@link #address} mapped. */
    final Descriptor descriptor;

    final long address;
    final Segment[] segments;

    PreparedRequest(Descriptor descriptor, int index, int requestBytes, List<WorkRequest.Range> ranges) {
        this.descriptor = descriptor;
        this.address = descriptor.requestAddress(index, requestBytes);
        this.segments = descriptor.nextSegments(ranges);
    }

    /** Returns how many segments the request was prepared with. */
    public int segmentCount() {
        return segments.length;
    }

    /** Returns one of the request's segments, counted from 0. */
    public Segment segment(int index) {
        return Descriptor.element(segments, index, "segment");
    }

    /** Stores the id, which lies at {@code offset} in this kind of request. */
    final void storeId(int offset, long value) {
        RAW.putLong(address + offset, value);
        Reference.reachabilityFence(this);
    }
}
