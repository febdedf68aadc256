package io.verbena;

import java.util.ArrayList;
import java.util.List;

/** What sends and receives have in common: an id, their memory, and how they cross to native code. */
abstract class WorkRequest {
    /** The id, the five fields of a send, and the segment count. */
    private static final int HEAD_LENGTH = 7;

    private static final int RANGE_LENGTH = 3;

    /** Part of a region, checked when it is made. */
    record Range(MemoryRegion region, long offset, int length) {
        Range {
            region.readable(offset, length);
        }
    }

    final long id;
    final List<Range> ranges;

    WorkRequest(long id, List<Range> ranges) {
        this.id = id;
        this.ranges = ranges;
    }

    /** Stores the fields that follow the id. */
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
            length = Math.addExact(length, HEAD_LENGTH + RANGE_LENGTH * request.ranges.size());
        }
        long[] out = new long[length];
        int at = 0;
        for (WorkRequest request : requests) {
            out[at] = request.id;
            request.encodeFields(out, at + 1);
            at += HEAD_LENGTH;
            out[at - 1] = request.ranges.size();
            for (Range range : request.ranges) {
                out[at++] = range.region().handle;
                out[at++] = range.offset();
                out[at++] = range.length();
            }
        }
        return out;
    }
}
