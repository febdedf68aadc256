package io.verbena;

import io.verbena.internal.util.Addresses;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.nio.ByteBuffer;
import java.util.HexFormat;
import org.jspecify.annotations.Nullable;

/**
 * A global identifier ({@code ibv_gid}): the 128-bit address of a port or of a multicast group. On RoCE it is an IP
 * address, and is written as one. It never changes.
 */
public final class Gid {
    /** The all-zero GID, which stands for none. */
    public static final Gid NONE = new Gid(0, 0);

    private static final int BYTES = 16;
    private static final long IPV4_MARK = 0xffffL << Integer.SIZE;
    private static final String IPV4 = "((25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)(\\.(?!$)|$)){4}";

    final long high;
    final long low;

    Gid(long high, long low) {
        this.high = high;
        this.low = low;
    }

    /** Returns the GID with these 16 bytes, in network order. */
    public static Gid of(byte[] bytes) {
        if (bytes.length != BYTES) {
            throw new IllegalArgumentException("Cannot make a GID of " + bytes.length + " bytes. Pass 16.");
        }
        ByteBuffer halves = ByteBuffer.wrap(bytes);
        return new Gid(halves.getLong(), halves.getLong());
    }

    /** Returns the GID that RoCE gives an IP address. */
    public static Gid of(InetAddress address) {
        byte[] bytes = address.getAddress();
        return bytes.length == BYTES
                ? of(bytes)
                : new Gid(
                        0,
                        IPV4_MARK
                                | Integer.toUnsignedLong(ByteBuffer.wrap(bytes).getInt()));
    }

    /** Reads an IPv6 address, an IPv4 address or 32 hexadecimal digits. It never looks a name up. */
    public static Gid parse(String text) {
        String bare = text.strip();
        try {
            if (bare.matches("\\p{XDigit}{32}")) {
                return of(HexFormat.of().parseHex(bare));
            }
            // Only brackets make sure that the JDK takes it for a literal.
            return of(InetAddress.getByName(bare.matches(IPV4) ? bare : "[" + bare + "]"));
        } catch (UnknownHostException e) {
            throw new IllegalArgumentException(
                    "Cannot read \"" + text + "\" as a GID. Write it as an IP address, such as fe80::1 or 192.0.2.1.",
                    e);
        }
    }

    /** Returns its 16 bytes, in network order. */
    public byte[] toBytes() {
        return ByteBuffer.allocate(BYTES).putLong(high).putLong(low).array();
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof Gid gid && gid.high == high && gid.low == low;
    }

    @Override
    public int hashCode() {
        return 31 * Long.hashCode(high) + Long.hashCode(low);
    }

    /** Returns it as a short IPv6 address, such as {@code fe80::1} or {@code ::ffff:192.0.2.1}. */
    @Override
    public String toString() {
        return Addresses.shortText(toBytes());
    }
}
