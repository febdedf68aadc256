package io.verbena;

import io.verbena.internal.util.Addresses;
import java.net.Inet6Address;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * Names one {@link TaggedEndpoint}, for a program that exchanges addresses itself. It is an immutable value with a text
 * form and a byte form. It never reaches a later endpoint that has the same port.
 */
public final class TaggedAddress {
    /** The length of the byte form. */
    public static final int BYTES = 27;

    private static final byte FORMAT = 1;
    private static final Pattern TEXT =
            Pattern.compile("(?:([\\d.]+)|\\[([\\p{XDigit}:.]+)]):(\\d{1,5})/(\\p{XDigit}{16})");

    final InetSocketAddress socketAddress;
    final long identity;

    TaggedAddress(InetSocketAddress socketAddress, long identity) {
        this.socketAddress = socketAddress;
        this.identity = identity;
    }

    /**
     * Reads what {@link #toString()} gave, with any white space around it.
     *
     * @throws IllegalArgumentException if it is anything else
     */
    public static TaggedAddress parse(String text) {
        Matcher parts = TEXT.matcher(text.replace("\uFEFF", "").strip());
        try {
            if (parts.matches()) {
                Gid host = Gid.parse(Objects.requireNonNullElse(parts.group(1), parts.group(2)));
                return of(host.toBytes(), Integer.parseInt(parts.group(3)), Long.parseUnsignedLong(parts.group(4), 16));
            }
        } catch (IllegalArgumentException e) {
            throw unreadable('"' + text + '"', e);
        }
        throw unreadable('"' + text + '"', null);
    }

    /**
     * Reads what {@link #toBytes()} gave.
     *
     * @throws IllegalArgumentException if it is anything else
     */
    public static TaggedAddress fromBytes(byte[] bytes) {
        if (bytes.length != BYTES || bytes[0] != FORMAT) {
            throw unreadable(bytes.length + " bytes", null);
        }
        ByteBuffer in = ByteBuffer.wrap(bytes).position(17);
        return of(Arrays.copyOfRange(bytes, 1, 17), in.getChar(), in.getLong());
    }

    private static TaggedAddress of(byte[] host, int port, long identity) {
        try {
            if (port != 0 && identity != 0) {
                return new TaggedAddress(new InetSocketAddress(InetAddress.getByAddress(host), port), identity);
            }
        } catch (UnknownHostException e) {
            throw unreadable("that host", e);
        }
        throw unreadable("a port or an identity of 0", null);
    }

    private static IllegalArgumentException unreadable(String what, @Nullable Throwable cause) {
        return new IllegalArgumentException(
                "Cannot read a tagged address from " + what
                        + ". Pass what toString or toBytes gave, such as 192.0.2.1:7000/0123456789abcdef.",
                cause);
    }

    /** Returns its byte form. */
    public byte[] toBytes() {
        byte[] host = socketAddress.getAddress().getAddress();
        ByteBuffer out = ByteBuffer.allocate(BYTES).put(FORMAT);
        if (host.length == 4) {
            out.putLong(0).putInt(0xffff);
        }
        return out.put(host)
                .putChar((char) socketAddress.getPort())
                .putLong(identity)
                .array();
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof TaggedAddress address
                && address.identity == identity
                && address.socketAddress.equals(socketAddress);
    }

    @Override
    public int hashCode() {
        return Long.hashCode(identity);
    }

    /** Returns its text form, such as {@code 192.0.2.1:7000/0123456789abcdef}. */
    @Override
    public String toString() {
        InetAddress host = socketAddress.getAddress();
        String text = host instanceof Inet6Address
                ? "[" + Addresses.shortText(host.getAddress()) + "]"
                : host.getHostAddress();
        return text + ":" + socketAddress.getPort() + "/" + HexFormat.of().toHexDigits(identity);
    }
}
