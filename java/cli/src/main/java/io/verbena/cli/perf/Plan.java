package io.verbena.cli.perf;

import java.io.IOException;
import java.nio.ByteBuffer;

/** What one connection is for. The client sends it as private data, so the server needs no options. */
@SuppressWarnings("EnumOrdinal") // The mark changes with the drills.
public record Plan(Drill drill, int size, boolean isLast) {
    public static final int MOST_SIZE = 1 << 30;

    /** Changes with the wire format. */
    private static final int MARK = 0x56504631;

    static final int BYTES = 10;

    static Plan read(ByteBuffer in) throws IOException {
        if (in.remaining() >= BYTES && in.getInt() == MARK) {
            int drill = Byte.toUnsignedInt(in.get());
            int size = in.getInt();
            if (drill < Drill.values().length && size >= 1 && size <= MOST_SIZE) {
                return new Plan(Drill.values()[drill], size, in.get() != 0);
            }
        }
        throw notPerf();
    }

    static IOException notPerf() {
        return new IOException(
                "The peer is not this version of verbena perf. Check the port, and use one version on both sides.");
    }

    ByteBuffer write(ByteBuffer out) {
        return out.putInt(MARK).put((byte) drill.ordinal()).putInt(size).put((byte) (isLast ? 1 : 0));
    }
}
