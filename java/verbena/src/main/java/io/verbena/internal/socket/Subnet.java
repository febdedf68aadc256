package io.verbena.internal.socket;

import java.io.ByteArrayOutputStream;
import java.math.BigInteger;
import java.net.Inet4Address;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.util.ArrayList;
import java.util.List;

/** A range of IP addresses. IPv4 ones are kept as the IPv6 addresses that map them. */
record Subnet(BigInteger bits, int prefix) {
    static final Subnet ANY = new Subnet(BigInteger.ZERO, 0);

    private static final int WIDTH = 128;
    private static final BigInteger IPV4_MAPPED = BigInteger.valueOf(0xffffL << Integer.SIZE);

    /** Returns what {@code HOST[/PREFIX]} stands for, which for a name may be several. */
    static List<Subnet> parse(String text) {
        String[] parts = text.split("/", 2);
        if (parts[0].equals("*") && parts.length == 1) {
            return List.of(ANY);
        }
        List<Subnet> networks = new ArrayList<>();
        for (InetAddress address : lookUp(parts[0])) {
            int width = address.getAddress().length * Byte.SIZE;
            if (parts.length == 2 && !(parts[1].matches("\\d{1,3}") && Integer.parseInt(parts[1]) <= width)) {
                throw new IllegalArgumentException(
                        "expected a prefix length from 0 to " + width + " in \"" + text + "\"");
            }
            int prefix = parts.length == 2 ? Integer.parseInt(parts[1]) : width;
            boolean isWildcard = address.isAnyLocalAddress() && parts.length == 1;
            networks.add(isWildcard ? ANY : new Subnet(bitsOf(address), WIDTH - width + prefix));
        }
        return networks;
    }

    private static InetAddress[] lookUp(String host) {
        String expectation = "expected an IP address or a known host name, but found \"" + host + "\"";
        // The JDK would take 10.1 for 10.0.0.1.
        boolean isNumeric = host.matches("[\\d.]*") && !host.matches("\\d+(\\.\\d+){3}");
        if (isNumeric || host.contains("*")) {
            throw new IllegalArgumentException(expectation);
        }
        try {
            return InetAddress.getAllByName(host);
        } catch (UnknownHostException e) {
            throw new IllegalArgumentException(expectation, e);
        }
    }

    private static BigInteger bitsOf(InetAddress address) {
        var bits = new BigInteger(1, address.getAddress());
        return address instanceof Inet4Address ? bits.or(IPV4_MAPPED) : bits;
    }

    boolean contains(InetAddress address) {
        return bits.xor(bitsOf(address)).bitLength() <= WIDTH - prefix;
    }

    boolean overlaps(Subnet other) {
        return bits.xor(other.bits).bitLength() <= WIDTH - Math.min(prefix, other.prefix);
    }

    /** Writes 16 bytes of address and one of prefix length. */
    void writeTo(ByteArrayOutputStream out) {
        for (int shift = WIDTH - Byte.SIZE; shift >= 0; shift -= Byte.SIZE) {
            out.write(bits.shiftRight(shift).intValue());
        }
        out.write(prefix);
    }
}
