package io.verbena.cli.perf;

import io.verbena.Transport;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.List;

/**
 * The test that one connection runs. The client sends these parameters as private data, so the server needs no options.
 */
@SuppressWarnings("EnumOrdinal") // MAGIC changes whenever TestType does.
public record TestParameters(TestType type, Transport transport, int size, boolean isLast) {
    public static final int MAX_SIZE = 1 << 30;

    /** As perftest names them. The order is part of the wire format. */
    static final List<String> TRANSPORT_NAMES = List.of("rc", "uc", "ud");

    static final List<Transport> TRANSPORTS =
            List.of(Transport.RELIABLE_CONNECTED, Transport.UNRELIABLE_CONNECTED, Transport.UNRELIABLE_DATAGRAM);
    static final int BYTES = 8;

    /** Identifies the version of the wire format. */
    private static final short MAGIC = 0x5632;

    /** The parameters of a run with a single message size, over a reliable connection. */
    public TestParameters(TestType type, int size) {
        this(type, Transport.RELIABLE_CONNECTED, size, true);
    }

    static TestParameters read(ByteBuffer in) throws IOException {
        if (in.remaining() >= BYTES && in.getShort() == MAGIC) {
            int type = Byte.toUnsignedInt(in.get());
            int mode = Byte.toUnsignedInt(in.get());
            int size = in.getInt();
            if (type < TestType.values().length && mode / 2 < TRANSPORTS.size() && size >= 1 && size <= MAX_SIZE) {
                return new TestParameters(TestType.values()[type], TRANSPORTS.get(mode / 2), size, mode % 2 != 0);
            }
        }
        throw peerMismatch();
    }

    boolean isReliable() {
        return transport == Transport.RELIABLE_CONNECTED;
    }

    String transportName() {
        return TRANSPORT_NAMES.get(TRANSPORTS.indexOf(transport));
    }

    static IOException peerMismatch() {
        return new IOException(
                "The peer is not this version of verbena perf. Check the port, and use one version on both sides.");
    }

    ByteBuffer write(ByteBuffer out) {
        return out.putShort(MAGIC)
                .put((byte) type.ordinal())
                .put((byte) (2 * TRANSPORTS.indexOf(transport) + (isLast ? 1 : 0)))
                .putInt(size);
    }
}
