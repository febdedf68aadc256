package io.verbena;

import io.verbena.internal.jni.Abi;
import io.verbena.internal.jni.Native;
import java.util.Arrays;

/** What an endpoint, or all of a group's, had done when this was taken. {@link BufferPool} counts memory. */
public final class EndpointCounters {
    static final EndpointCounters NONE = new EndpointCounters(new long[Abi.COUNTER_FIELDS]);

    final long[] fields;

    private EndpointCounters(long[] fields) {
        this.fields = fields;
    }

    /**
     * Reads an endpoint's counters, or the group's for an id of 0. Once that is closed, returns these totals with the
     * gauges at 0.
     */
    EndpointCounters refresh(long group, long endpointId) {
        long[] now = Native.counters(group, endpointId);
        return new EndpointCounters(
                now.length > 0 ? now : Arrays.copyOf(Arrays.copyOf(fields, Abi.COUNTER_HELD_BYTES), fields.length));
    }

    /** Returns how many messages have left. */
    public long messagesSent() {
        return fields[Abi.COUNTER_MESSAGES_SENT];
    }

    /** Returns how many messages receives have taken. */
    public long messagesReceived() {
        return fields[Abi.COUNTER_MESSAGES_RECEIVED];
    }

    /** Returns the total length of the messages that have left. */
    public long bytesSent() {
        return fields[Abi.COUNTER_BYTES_SENT];
    }

    /** Returns the total length of the messages that receives have taken. */
    public long bytesReceived() {
        return fields[Abi.COUNTER_BYTES_RECEIVED];
    }

    /** Returns how many bytes one-sided reads have asked for. */
    public long bytesRead() {
        return fields[Abi.COUNTER_BYTES_READ];
    }

    /** Returns how many bytes one-sided writes have carried. */
    public long bytesWritten() {
        return fields[Abi.COUNTER_BYTES_WRITTEN];
    }

    /** Returns how many times sending had to wait for a receiver. */
    public long creditStalls() {
        return fields[Abi.COUNTER_CREDIT_STALLS];
    }

    /**
     * Returns what is held of messages that no receive has taken, as {@link EndpointOptions#receiveBacklog} counts it.
     */
    public long backlogBytes() {
        return fields[Abi.COUNTER_HELD_BYTES];
    }

    /** Returns how many connections are up. */
    public long connections() {
        return fields[Abi.COUNTER_CONNECTIONS];
    }

    @Override
    public String toString() {
        return "EndpointCounters[sent %d messages (%d bytes), received %d (%d bytes), %d credit stalls]"
                .formatted(messagesSent(), bytesSent(), messagesReceived(), bytesReceived(), creditStalls());
    }
}
