package io.verbena.cli.perf;

import io.verbena.Transport;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.List;

/** What one connection is for. The client sends it as private data, so the server needs no options. */
@SuppressWarnings("EnumOrdinal") // The mark changes with the drills.
public record TestParameters(TestType drill, Transport transport, int size, boolean isLast) {
    public static final int MOST_SIZE = 1 << 30;

    /** As perftest names them. The order is part of the wire format. */
    static final List<String> TRANSPORT_NAMES = List.of("rc", "uc", "ud");

    static final List<Transport> TRANSPORTS =
            List.of(Transport.RELIABLE_CONNECTED, Transport.UNRELIABLE_CONNECTED, Transport.UNRELIABLE_DATAGRAM);
    static final int BYTES = 8;

    /** Changes with the wire format. */
    private static final short MARK = 0x5632;

    /** The only plan of a run, over a reliable connection. */
    public TestParameters(TestType drill, int size) {
        this(drill, Transport.RELIABLE_CONNECTED, size, true);
    }

    static TestParameters read(ByteBuffer in) throws IOException {
        if (in.remaining() >= BYTES && in.getShort() == MARK) {
            int drill = Byte.toUnsignedInt(in.get());
            int manner = Byte.toUnsignedInt(in.get());
            int size = in.getInt();
            if (drill < TestType.values().length && manner / 2 < TRANSPORTS.size() && size >= 1 && size <= MOST_SIZE) {
                return new TestParameters(TestType.values()[drill], TRANSPORTS.get(manner / 2), size, manner % 2 != 0);
            }
        }
        throw notPerf();
    }

    boolean isReliable() {
        return transport == Transport.RELIABLE_CONNECTED;
    }

    String transportName() {
        return TRANSPORT_NAMES.get(TRANSPORTS.indexOf(transport));
    }

    static IOException notPerf() {
        return new IOException(
                "The peer is not this version of verbena perf. Check the port, and use one version on both sides.");
    }

    ByteBuffer write(ByteBuffer out) {
        return out.putShort(MARK)
                .put((byte) drill.ordinal())
                .put((byte) (2 * TRANSPORTS.indexOf(transport) + (isLast ? 1 : 0)))
                .putInt(size);
    }
}
