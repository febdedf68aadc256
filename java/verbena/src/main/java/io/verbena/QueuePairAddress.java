package io.verbena;

import io.verbena.internal.jni.Abi;
import io.verbena.internal.util.Settings;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.function.IntUnaryOperator;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * What a peer needs to reach a queue pair with no connection manager. Get it from {@link QueuePair#address()}, carry
 * its {@linkplain #toString() text} or its {@linkplain #toBytes() bytes} over any channel, and give it to the peer's
 * {@link QueuePair#connect(QueuePairAddress)} or {@link QueuePair#createAddressHandle(QueuePairAddress)}.
 *
 * <p>It is immutable: each method that takes a value returns a changed copy. It holds no secret and no pointer, and
 * means nothing once its queue pair is closed.
 */
public final class QueuePairAddress {
    /** The length of the byte form. */
    public static final int BYTES = 36;

    private static final byte VERSION = 1;
    private static final List<String> TRANSPORTS = List.of("rc", "uc", "ud");
    private static final List<String> GID_TYPES = List.of("", "v1/", "v2/");
    private static final Pattern TEXT =
            Pattern.compile("(rc|uc|ud),gid=(v[12]/|)([^,]{2,45}),lid=(\\d{1,5}),qp=(\\d{1,8}),"
                    + "psn=(\\d{1,8}),mtu=(\\d{1,4}),reads=(\\d{1,3}),key=(\\p{XDigit}{8})");

    final long[] fields;

    QueuePairAddress(long[] fields) {
        this.fields = fields;
    }

    /**
     * Returns the address of a peer that is not a Verbena program, from what it sends. Until changed, it has an MTU of
     * 1,024, serves one read at a time, and has {@link QueuePairOptions#DEFAULT_QUEUE_KEY}.
     *
     * @param gid {@link Gid#NONE} if the peer gives only a LID
     */
    public static QueuePairAddress of(Transport transport, int lid, Gid gid, int number, int firstSequence) {
        long[] fields = new long[Abi.ADDRESS_FIELDS];
        fields[Abi.ADDRESS_TRANSPORT] = transport.code;
        fields[Abi.ADDRESS_LID] = Settings.within(lid, 0, 0xffff, "LID");
        fields[Abi.ADDRESS_GID_HIGH] = gid.high;
        fields[Abi.ADDRESS_GID_LOW] = gid.low;
        fields[Abi.ADDRESS_NUMBER] = Settings.within(number, 0, Abi.LIMIT_NUMBER, "queue pair number");
        fields[Abi.ADDRESS_SEQUENCE] = Settings.within(firstSequence, 0, Abi.LIMIT_NUMBER, "packet sequence number");
        return new QueuePairAddress(fields).mtu(1024).servedReads(1).queueKey(Abi.DEFAULTS_QUEUE_KEY);
    }

    /** Returns the address of a multicast group, to send datagrams to. The LID counts on InfiniBand only. */
    public static QueuePairAddress ofGroup(Gid group, int lid) {
        return of(Transport.UNRELIABLE_DATAGRAM, lid, group, Abi.LIMIT_NUMBER, 0);
    }

    /** Reads what {@link #toString()} wrote. Letter case, and blanks and a byte-order mark around it, do not matter. */
    public static QueuePairAddress parse(String text) {
        Matcher parts = TEXT.matcher(text.replaceAll("^[\\h\\v\\uFEFF]++|(?<![\\h\\v])[\\h\\v]++$", "")
                .toLowerCase(Locale.ROOT));
        if (!parts.matches()) {
            String shown = text.length() > 160 ? text.substring(0, 160) + "..." : text;
            throw new IllegalArgumentException(
                    "Cannot read \"" + shown + "\" as a queue pair's address. Pass the whole of "
                            + "what QueuePairAddress.toString gave, such as "
                            + of(Transport.RELIABLE_CONNECTED, 0, Gid.parse("192.0.2.1"), 17, 5) + ".");
        }
        IntUnaryOperator number = group -> Integer.parseInt(parts.group(group));
        Transport transport = Transport.of(Abi.TRANSPORT_RELIABLE + (long) TRANSPORTS.indexOf(parts.group(1)));
        return of(
                        transport,
                        number.applyAsInt(4),
                        Gid.parse(parts.group(3)),
                        number.applyAsInt(5),
                        number.applyAsInt(6))
                .with(Abi.ADDRESS_GID_TYPE, GID_TYPES.indexOf(parts.group(2)))
                .mtu(number.applyAsInt(7))
                .servedReads(number.applyAsInt(8))
                .queueKey(Integer.parseUnsignedInt(parts.group(9), 16));
    }

    /** Reads what {@link #toBytes()} wrote. */
    public static QueuePairAddress fromBytes(byte[] bytes) {
        try {
            ByteBuffer in = ByteBuffer.wrap(bytes);
            if (bytes.length != BYTES || in.get() != VERSION) {
                throw new IllegalArgumentException("it is not " + BYTES + " bytes that start with " + VERSION);
            }
            Transport transport = Transport.of(in.get());
            return of(transport, in.getChar(), new Gid(in.getLong(), in.getLong()), in.getInt(), in.getInt())
                    .queueKey(in.getInt())
                    .mtu(in.getChar())
                    .servedReads(Byte.toUnsignedInt(in.get()))
                    .with(Abi.ADDRESS_GID_TYPE, Settings.within(in.get(), 0, Abi.GID_TYPE_ROCE_V2, "GID type"));
        } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException(
                    "Cannot read " + bytes.length + " bytes as a queue pair's address (" + e.getMessage()
                            + "). Pass what QueuePairAddress.toBytes gave, whole.",
                    e);
        }
    }

    /** Returns its {@link #BYTES} bytes. */
    public byte[] toBytes() {
        return ByteBuffer.allocate(BYTES)
                .put(VERSION)
                .put((byte) transport().code)
                .putChar((char) lid())
                .put(gid().toBytes())
                .putInt(number())
                .putInt(firstSequence())
                .putInt(queueKey())
                .putChar((char) mtu())
                .put((byte) servedReads())
                .put((byte) fields[Abi.ADDRESS_GID_TYPE])
                .array();
    }

    /** Returns the queue pair's transport. */
    public Transport transport() {
        return Transport.of(fields[Abi.ADDRESS_TRANSPORT]);
    }

    /** Returns its port's LID, which is 0 except on InfiniBand. */
    public int lid() {
        return (int) fields[Abi.ADDRESS_LID];
    }

    /** Returns the GID that it sends from. */
    public Gid gid() {
        return new Gid(fields[Abi.ADDRESS_GID_HIGH], fields[Abi.ADDRESS_GID_LOW]);
    }

    /** Returns the queue pair's number. */
    public int number() {
        return (int) fields[Abi.ADDRESS_NUMBER];
    }

    /** Returns the sequence number of the first packet that it will send (its PSN). */
    public int firstSequence() {
        return (int) fields[Abi.ADDRESS_SEQUENCE];
    }

    /** Sets the MTU in bytes. A connection uses this or its own port's, whichever is lower. */
    public QueuePairAddress mtu(int value) {
        return with(Abi.ADDRESS_MTU, Settings.mtu(value));
    }

    /** Returns its port's MTU in bytes. */
    public int mtu() {
        return (int) fields[Abi.ADDRESS_MTU];
    }

    /** Sets how many reads and atomics it serves at a time. */
    public QueuePairAddress servedReads(int value) {
        return with(Abi.ADDRESS_SERVED_READS, Settings.within(value, 0, 255, "number of reads"));
    }

    /** Returns how many reads and atomics it serves at a time. */
    public int servedReads() {
        return (int) fields[Abi.ADDRESS_SERVED_READS];
    }

    /** Sets the key that datagrams to it must carry (its Q_Key). */
    public QueuePairAddress queueKey(int value) {
        return with(Abi.ADDRESS_QUEUE_KEY, Integer.toUnsignedLong(value));
    }

    /** Returns the key that datagrams to it must carry. */
    public int queueKey() {
        return (int) fields[Abi.ADDRESS_QUEUE_KEY];
    }

    private QueuePairAddress with(int index, long value) {
        return new QueuePairAddress(Settings.with(fields, index, value));
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof QueuePairAddress address && Arrays.equals(address.fields, fields);
    }

    @Override
    public int hashCode() {
        return Arrays.hashCode(fields);
    }

    /** Returns the text form, which is one word of ASCII. */
    @Override
    public String toString() {
        return String.format(
                Locale.ROOT,
                "%s,gid=%s%s,lid=%d,qp=%d,psn=%d,mtu=%d,reads=%d,key=%08x",
                TRANSPORTS.get(transport().code - Abi.TRANSPORT_RELIABLE),
                GID_TYPES.get((int) fields[Abi.ADDRESS_GID_TYPE]),
                gid(),
                lid(),
                number(),
                firstSequence(),
                mtu(),
                servedReads(),
                queueKey());
    }
}
