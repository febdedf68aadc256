package io.verbena.cli.perf;

import io.verbena.Opcode;
import io.verbena.Transport;
import java.util.Locale;

/** What {@code verbena perf} can measure. The order is part of the wire format. */
public enum TestType {
    SEND_LAT(Opcode.SEND),
    WRITE_LAT(Opcode.WRITE),
    READ_LAT(Opcode.READ),
    SEND_BW(Opcode.SEND),
    WRITE_BW(Opcode.WRITE),
    READ_BW(Opcode.READ),
    ATOMIC_LAT(Opcode.FETCH_AND_ADD);

    final Opcode opcode;

    TestType(Opcode opcode) {
        this.opcode = opcode;
    }

    /** Returns whether it measures round trips rather than bandwidth. */
    public boolean isLatency() {
        return name().endsWith("_LAT");
    }

    boolean runsOn(Transport transport) {
        return switch (transport) {
            case RELIABLE_CONNECTED -> true;
            case UNRELIABLE_CONNECTED -> opcode == Opcode.SEND || opcode == Opcode.WRITE;
            case UNRELIABLE_DATAGRAM -> opcode == Opcode.SEND;
        };
    }

    /** Returns its name on the command line. */
    @Override
    public String toString() {
        return name().toLowerCase(Locale.ROOT).replace('_', '-');
    }
}
