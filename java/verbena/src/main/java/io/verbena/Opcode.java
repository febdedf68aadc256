package io.verbena;

/** What a request on the send queue does ({@code enum ibv_wr_opcode}). */
public enum Opcode {
    /** Sends a message into the peer's next receive. */
    SEND(Abi.OPCODE_SEND),
    /** As {@link #SEND}, with 32 more bits that show in the peer's completion. */
    SEND_WITH_IMMEDIATE(Abi.OPCODE_SEND_WITH_IMMEDIATE),
    /** Writes to the peer's memory. Its program is not told. */
    WRITE(Abi.OPCODE_WRITE),
    /** As {@link #WRITE}, and then uses up one of the peer's receives to tell it, with 32 bits of your own. */
    WRITE_WITH_IMMEDIATE(Abi.OPCODE_WRITE_WITH_IMMEDIATE),
    /** Reads the peer's memory. Its program is not told. */
    READ(Abi.OPCODE_READ);

    final int code;

    Opcode(int code) {
        this.code = code;
    }

    Opcode withImmediate() {
        return switch (this) {
            case SEND, SEND_WITH_IMMEDIATE -> SEND_WITH_IMMEDIATE;
            case WRITE, WRITE_WITH_IMMEDIATE -> WRITE_WITH_IMMEDIATE;
            case READ ->
                throw new IllegalStateException(
                        "Cannot give a read immediate data: only sends and writes carry it. Follow the read with a"
                                + " send.");
        };
    }
}
