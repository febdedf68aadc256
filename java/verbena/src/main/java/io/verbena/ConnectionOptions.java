package io.verbena;

import io.verbena.internal.jni.Abi;
import io.verbena.internal.util.Settings;
import java.time.Duration;
import java.util.Objects;

/**
 * How one side connects or accepts ({@code rdma_conn_param}). Options are immutable: each method returns a changed
 * copy.
 */
public final class ConnectionOptions {
    /** The {@link #receiverRetries} that never gives up. */
    public static final int RETRY_FOR_EVER = Abi.LIMIT_RETRIES;

    static final Duration DEFAULT_TIMEOUT = Duration.ofSeconds(10);

    /** One below the limit, which Soft-RoCE takes as for ever, so that a dead peer is noticed there too. */
    private static final int DEFAULT_RETRIES = Abi.LIMIT_RETRIES - 1;

    final Duration timeout;
    final byte[] privateData;
    final long[] retries;

    private ConnectionOptions(Duration timeout, byte[] privateData, long[] retries) {
        this.timeout = timeout;
        this.privateData = privateData;
        this.retries = retries;
    }

    /** Returns a timeout of 10 seconds, no private data, 6 retries, and sends that wait for a receive for ever. */
    public static ConnectionOptions defaults() {
        return new ConnectionOptions(DEFAULT_TIMEOUT, new byte[0], new long[Abi.RETRIES_FIELDS])
                .retries(DEFAULT_RETRIES)
                .receiverRetries(RETRY_FOR_EVER)
                .with(Abi.RETRIES_ACK_TIMEOUT, -1);
    }

    /** Sets how long the handshake may take before it fails with {@link RdmaTimeoutException}. */
    public ConnectionOptions timeout(Duration value) {
        return new ConnectionOptions(Objects.requireNonNull(value, "timeout"), privateData, retries);
    }

    /** Sets bytes for the peer's {@link Connection#privateData()}: up to 56 when connecting, and 196 when accepting. */
    public ConnectionOptions privateData(byte[] value) {
        return new ConnectionOptions(timeout, value.clone(), retries);
    }

    /**
     * Sets how often, from 0 to 7, this side repeats a request that gets no answer before it fails with {@link
     * CompletionStatus#RETRY_EXCEEDED} ({@code retry_cnt}).
     */
    public ConnectionOptions retries(int value) {
        return with(Abi.RETRIES_UNANSWERED, Settings.within(value, 0, Abi.LIMIT_RETRIES, "retries"));
    }

    /**
     * Sets how often, from 0 to 6, this side repeats a send that finds no receive before it fails with {@link
     * CompletionStatus#RECEIVER_NOT_READY} ({@code rnr_retry}); or {@link #RETRY_FOR_EVER}. A Verbena peer has the
     * repeats come 0.64 ms apart.
     */
    public ConnectionOptions receiverRetries(int value) {
        return with(Abi.RETRIES_RECEIVER, Settings.within(value, 0, Abi.LIMIT_RETRIES, "receiver retries"));
    }

    /**
     * Sets how long this side waits for an acknowledgement before each of its {@link #retries} ({@code timeout}). It is
     * rounded up to 4.096 microseconds times a power of two, and zero is for ever. Devices have a floor, which is 16 ms
     * on the embedded one. The default is what the connection manager works out for an RDMA route, and otherwise 67 ms.
     */
    public ConnectionOptions ackTimeout(Duration value) {
        return with(Abi.RETRIES_ACK_TIMEOUT, Settings.ackTimeoutCode(value));
    }

    private ConnectionOptions with(int index, long value) {
        return new ConnectionOptions(timeout, privateData, Settings.with(retries, index, value));
    }
}
