package io.verbena;

import io.verbena.internal.jni.Abi;
import java.util.Optional;
import java.util.OptionalInt;
import java.util.stream.Stream;

/**
 * Something that happened to a device, a port or a queue, apart from any request ({@code ibv_async_event}). It never
 * changes.
 */
public final class DeviceEvent {
    /** What happened ({@code enum ibv_event_type}). */
    public enum Type {
        /** A port has become active. It may be reported twice. */
        PORT_UP(Abi.DEVICE_EVENT_PORT_UP, true),
        /** A port has lost its link. */
        PORT_DOWN(Abi.DEVICE_EVENT_PORT_DOWN, true),
        /** A port's LID has changed. */
        LID_CHANGED(Abi.DEVICE_EVENT_LID_CHANGED, true),
        /** A port's GID table has changed. */
        GIDS_CHANGED(Abi.DEVICE_EVENT_GIDS_CHANGED, true),
        /** A port's partition keys have changed. */
        PARTITION_KEYS_CHANGED(Abi.DEVICE_EVENT_PARTITION_KEYS_CHANGED, true),
        /** A port has another subnet manager. */
        SUBNET_MANAGER_CHANGED(Abi.DEVICE_EVENT_SUBNET_MANAGER_CHANGED, true),
        /** The subnet manager has forgotten a port's multicast groups: join them again. */
        REREGISTER(Abi.DEVICE_EVENT_REREGISTER, true),
        /** A queue pair has failed in a way that no completion reports. */
        QUEUE_PAIR_FAILED(Abi.DEVICE_EVENT_QUEUE_PAIR_FATAL, false),
        /** A peer's request was one that the queue pair does not serve, and it has failed. */
        INVALID_REQUEST(Abi.DEVICE_EVENT_INVALID_REQUEST, false),
        /** A peer's request had a wrong key or range, and the queue pair has failed. */
        ACCESS_VIOLATION(Abi.DEVICE_EVENT_ACCESS_VIOLATION, false),
        /** A packet has reached a queue pair that is ready to receive and not yet to send. */
        FIRST_PACKET(Abi.DEVICE_EVENT_FIRST_PACKET, false),
        /** A queue pair that is draining has finished the requests that it had begun. */
        SEND_QUEUE_DRAINED(Abi.DEVICE_EVENT_DRAINED, false),
        /** A queue pair has moved to its alternate path. */
        PATH_MIGRATED(Abi.DEVICE_EVENT_PATH_MIGRATED, false),
        /** A queue pair could not move to its alternate path. */
        PATH_MIGRATION_FAILED(Abi.DEVICE_EVENT_PATH_MIGRATION_FAILED, false),
        /** A queue pair has failed, and will take no more receives from its shared queue. */
        LAST_RECEIVE_TAKEN(Abi.DEVICE_EVENT_LAST_RECEIVE, false),
        /** A completion queue was full, and has lost completions: create a larger one. */
        COMPLETION_QUEUE_OVERRUN(Abi.DEVICE_EVENT_QUEUE_ERROR, false),
        /** A shared receive queue has fallen below its {@linkplain SharedReceiveQueue#armLimit limit}. */
        SHARED_QUEUE_LOW(Abi.DEVICE_EVENT_SHARED_QUEUE_LOW, false),
        /** A shared receive queue has failed. */
        SHARED_QUEUE_FAILED(Abi.DEVICE_EVENT_SHARED_QUEUE_ERROR, false),
        /** The device has failed, or is being removed: close everything on it. */
        DEVICE_FAILED(Abi.DEVICE_EVENT_DEVICE_FATAL, false),
        /** The device has been removed: close everything on it. */
        DEVICE_REMOVED(Abi.DEVICE_EVENT_DEVICE_REMOVED, false);

        private final int code;
        private final boolean isOfPort;

        Type(int code, boolean isOfPort) {
            this.code = code;
            this.isOfPort = isOfPort;
        }
    }

    private final Type type;
    private final long subject;

    private DeviceEvent(Type type, long subject) {
        this.type = type;
        this.subject = subject;
    }

    /** Returns nothing for a kind that this version does not know. */
    static Optional<DeviceEvent> of(long[] info) {
        return Stream.of(Type.values())
                .filter(type -> type.code == info[Abi.ASYNC_EVENT_KIND])
                .map(type -> new DeviceEvent(type, info[Abi.ASYNC_EVENT_SUBJECT]))
                .findFirst();
    }

    /** Returns what happened. */
    public Type type() {
        return type;
    }

    /** Returns the port's number, if the event is a port's. */
    public OptionalInt port() {
        return type.isOfPort ? OptionalInt.of((int) subject) : OptionalInt.empty();
    }

    /** Returns whether the event is this queue pair's. */
    public boolean concerns(QueuePair queuePair) {
        return concerns(queuePair.token);
    }

    /** Returns whether the event is this completion queue's. */
    public boolean concerns(CompletionQueue queue) {
        return concerns(queue.token);
    }

    /** Returns whether the event is this shared receive queue's. */
    public boolean concerns(SharedReceiveQueue queue) {
        return concerns(queue.token);
    }

    private boolean concerns(long token) {
        return !type.isOfPort && subject == token;
    }

    @Override
    public String toString() {
        return type + (type.isOfPort ? " on port " + subject : "");
    }
}
