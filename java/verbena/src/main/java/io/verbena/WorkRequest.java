package io.verbena;

import io.verbena.internal.jni.Abi;
import java.util.ArrayList;
import java.util.List;

/** What sends and receives have in common: an id, their memory, and their encoding for native code. */
abstract class WorkRequest {
    private static final int RANGE_LENGTH = 3;

    /** Part of a region, checked when it is made. */
    record Range(MemoryRegion region, long offset, int length) {
        Range {
            region.addressOf(offset, length);
        }
    }

    final long id;
    final List<Range> ranges;

    WorkRequest(long id, List<Range> ranges) {
        this.id = id;
        this.ranges = ranges;
    }

    /** Stores the fields other than the id and the segment count. */
    void encodeFields(long[] out, int at) {}

    final List<Range> rangesAnd(MemoryRegion region, long offset, int length) {
        List<Range> more = new ArrayList<>(ranges);
        more.add(new Range(region, offset, length));
        return more;
    }

    /** The encoding that {@code work_list.rs} decodes. */
    static long[] encode(List<? extends WorkRequest> requests) {
        int length = 0;
        for (WorkRequest request : requests) {
            length = Math.addExact(length, Abi.REQUEST_FIELDS + RANGE_LENGTH * request.ranges.size());
        }
        long[] out = new long[length];
        int at = 0;
        for (WorkRequest request : requests) {
            request.encodeFields(out, at);
            out[at + Abi.REQUEST_ID] = request.id;
            out[at + Abi.REQUEST_SEGMENTS] = request.ranges.size();
            at += Abi.REQUEST_FIELDS;
            for (Range range : request.ranges) {
                out[at++] = range.region().handle;
                out[at++] = range.offset();
                out[at++] = range.length();
            }
        }
        return out;
    }
}
