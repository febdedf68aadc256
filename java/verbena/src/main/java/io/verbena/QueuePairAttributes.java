package io.verbena;

import io.verbena.internal.jni.Abi;
import io.verbena.internal.util.Settings;
import java.time.Duration;
import java.util.Arrays;
import java.util.Objects;
import java.util.Set;

/**
 * A queue pair's settings ({@code ibv_qp_attr}): those that {@link QueuePair#attributes()} found, or those to set with
 * {@link QueuePair#modify}.
 *
 * <p>It is immutable: each method that takes a value returns a changed copy, in which that attribute counts as given.
 * Those that a query found do not count as given. An attribute that a queue pair's transport or state lacks reads as
 * whatever the device reports, usually 0.
 */
public final class QueuePairAttributes {
    final long[] fields;
    private final Route route;

    QueuePairAttributes(long[] fields, Route route) {
        this.fields = Arrays.copyOf(fields, Abi.ATTRIBUTES_FIELDS);
        this.route = route;
    }

    /** Returns a set in which nothing is given. */
    public static QueuePairAttributes none() {
        return new QueuePairAttributes(new long[0], Route.from(1));
    }

    /** Sets the local port ({@code port_num}). */
    public QueuePairAttributes port(int value) {
        return with(Abi.ATTRIBUTE_PORT, Abi.ATTRIBUTES_PORT, Settings.within(value, 1, 255, "port"));
    }

    /** Returns the local port. */
    public int port() {
        return (int) fields[Abi.ATTRIBUTES_PORT];
    }

    /** Sets the index in {@link Port#partitionKeys()} ({@code pkey_index}). */
    public QueuePairAttributes partitionKeyIndex(int value) {
        return with(
                Abi.ATTRIBUTE_PARTITION_KEY_INDEX,
                Abi.ATTRIBUTES_PARTITION_KEY_INDEX,
                Settings.within(value, 0, 0xffff, "partition key index"));
    }

    /** Returns the index of the partition key. */
    public int partitionKeyIndex() {
        return (int) fields[Abi.ATTRIBUTES_PARTITION_KEY_INDEX];
    }

    /** Sets the key that datagrams to this queue pair must carry ({@code qkey}). */
    public QueuePairAttributes queueKey(int value) {
        return with(Abi.ATTRIBUTE_QUEUE_KEY, Abi.ATTRIBUTES_QUEUE_KEY, Integer.toUnsignedLong(value));
    }

    /** Returns the queue key. */
    public int queueKey() {
        return (int) fields[Abi.ATTRIBUTES_QUEUE_KEY];
    }

    /** Sets what the peer may do through this queue pair, besides sending ({@code qp_access_flags}). */
    public QueuePairAttributes access(Set<Access> rights) {
        return with(
                Abi.ATTRIBUTE_ACCESS,
                Abi.ATTRIBUTES_ACCESS,
                Access.flags(rights.toArray(Access[]::new)) & Abi.ACCESS_ANY_REMOTE);
    }

    /** Returns the remote rights that the queue pair allows. */
    public Set<Access> access() {
        return Access.of((int) fields[Abi.ATTRIBUTES_ACCESS] & Abi.ACCESS_ANY_REMOTE);
    }

    /** Sets the way to the peer ({@code ah_attr}). */
    public QueuePairAttributes route(Route value) {
        return new QueuePairAttributes(given(Abi.ATTRIBUTE_ROUTE), Objects.requireNonNull(value, "route"));
    }

    /** Returns the way to the peer. */
    public Route route() {
        return route;
    }

    /** Sets the longest packet in bytes ({@code path_mtu}). Both ends need the same. */
    public QueuePairAttributes pathMtu(int value) {
        return with(Abi.ATTRIBUTE_PATH_MTU, Abi.ATTRIBUTES_PATH_MTU, Settings.mtu(value));
    }

    /** Returns the path MTU in bytes. */
    public int pathMtu() {
        return (int) fields[Abi.ATTRIBUTES_PATH_MTU];
    }

    /** Sets the number of the peer's queue pair ({@code dest_qp_num}). */
    public QueuePairAttributes peerNumber(int value) {
        return with(
                Abi.ATTRIBUTE_PEER_NUMBER,
                Abi.ATTRIBUTES_PEER_NUMBER,
                Settings.within(value, 0, Abi.LIMIT_NUMBER, "queue pair number"));
    }

    /** Returns the number of the peer's queue pair. */
    public int peerNumber() {
        return (int) fields[Abi.ATTRIBUTES_PEER_NUMBER];
    }

    /** Sets the sequence number expected first, which must be the peer's send sequence ({@code rq_psn}). */
    public QueuePairAttributes receiveSequence(int value) {
        return with(
                Abi.ATTRIBUTE_RECEIVE_SEQUENCE,
                Abi.ATTRIBUTES_RECEIVE_SEQUENCE,
                Settings.within(value, 0, Abi.LIMIT_NUMBER, "packet sequence number"));
    }

    /** Returns the receive sequence number. Some devices move it on with each packet. */
    public int receiveSequence() {
        return (int) fields[Abi.ATTRIBUTES_RECEIVE_SEQUENCE];
    }

    /** Sets the sequence number of the first packet sent ({@code sq_psn}). */
    public QueuePairAttributes sendSequence(int value) {
        return with(
                Abi.ATTRIBUTE_SEND_SEQUENCE,
                Abi.ATTRIBUTES_SEND_SEQUENCE,
                Settings.within(value, 0, Abi.LIMIT_NUMBER, "packet sequence number"));
    }

    /** Returns the send sequence number. Some devices move it on with each packet. */
    public int sendSequence() {
        return (int) fields[Abi.ATTRIBUTES_SEND_SEQUENCE];
    }

    /** Sets how many of the peer's reads and atomics are served at a time ({@code max_dest_rd_atomic}). */
    public QueuePairAttributes servedReads(int value) {
        return with(
                Abi.ATTRIBUTE_SERVED_READS,
                Abi.ATTRIBUTES_SERVED_READS,
                Settings.within(value, 0, 255, "number of reads"));
    }

    /** Returns how many reads and atomics are served at a time. */
    public int servedReads() {
        return (int) fields[Abi.ATTRIBUTES_SERVED_READS];
    }

    /** Sets how many reads and atomics are in flight at a time, up to what the peer serves ({@code max_rd_atomic}). */
    public QueuePairAttributes issuedReads(int value) {
        return with(
                Abi.ATTRIBUTE_ISSUED_READS,
                Abi.ATTRIBUTES_ISSUED_READS,
                Settings.within(value, 0, 255, "number of reads"));
    }

    /** Returns how many reads and atomics may be in flight. */
    public int issuedReads() {
        return (int) fields[Abi.ATTRIBUTES_ISSUED_READS];
    }

    /**
     * Sets how long the peer waits to repeat a send that found no receive here ({@code min_rnr_timer}). It is rounded
     * up to a step between 0.01 and 655.36 ms.
     */
    public QueuePairAttributes receiverRetryTimer(Duration value) {
        return with(
                Abi.ATTRIBUTE_RECEIVER_RETRY_TIMER,
                Abi.ATTRIBUTES_RECEIVER_RETRY_TIMER,
                Settings.receiverRetryTimerCode(value));
    }

    /** Returns how long the peer waits to repeat a send that found no receive. */
    public Duration receiverRetryTimer() {
        return Settings.receiverRetryTimer(fields[Abi.ATTRIBUTES_RECEIVER_RETRY_TIMER]);
    }

    /** Sets {@code timeout}, as {@link ConnectionOptions#ackTimeout} does. */
    public QueuePairAttributes ackTimeout(Duration value) {
        return with(Abi.ATTRIBUTE_ACK_TIMEOUT, Abi.ATTRIBUTES_ACK_TIMEOUT, Settings.ackTimeoutCode(value));
    }

    /** Returns how long a request waits for its acknowledgement; zero is for ever. */
    public Duration ackTimeout() {
        return Settings.ackTimeout(fields[Abi.ATTRIBUTES_ACK_TIMEOUT]);
    }

    /** Sets {@code retry_cnt}, as {@link ConnectionOptions#retries} does. */
    public QueuePairAttributes retries(int value) {
        return with(
                Abi.ATTRIBUTE_RETRIES, Abi.ATTRIBUTES_RETRIES, Settings.within(value, 0, Abi.LIMIT_RETRIES, "retries"));
    }

    /** Returns how often an unanswered request is repeated. */
    public int retries() {
        return (int) fields[Abi.ATTRIBUTES_RETRIES];
    }

    /** Sets {@code rnr_retry}, as {@link ConnectionOptions#receiverRetries} does. */
    public QueuePairAttributes receiverRetries(int value) {
        return with(
                Abi.ATTRIBUTE_RECEIVER_RETRIES,
                Abi.ATTRIBUTES_RECEIVER_RETRIES,
                Settings.within(value, 0, Abi.LIMIT_RETRIES, "receiver retries"));
    }

    /** Returns how often a send that finds no receive is repeated. */
    public int receiverRetries() {
        return (int) fields[Abi.ATTRIBUTES_RECEIVER_RETRIES];
    }

    private long[] given(int bit) {
        return Settings.with(fields, Abi.ATTRIBUTES_GIVEN, fields[Abi.ATTRIBUTES_GIVEN] | bit);
    }

    private QueuePairAttributes with(int bit, int index, long value) {
        return new QueuePairAttributes(Settings.with(given(bit), index, value), route);
    }
}
