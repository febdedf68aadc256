package io.verbena;

import io.verbena.internal.jni.Abi;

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
    READ(Abi.OPCODE_READ),
    /** Replaces 8 bytes of the peer's memory if they hold an expected value, and fetches what they held. */
    COMPARE_AND_SWAP(Abi.OPCODE_COMPARE_AND_SWAP),
    /** Adds to 8 bytes of the peer's memory, and fetches what they held. */
    FETCH_AND_ADD(Abi.OPCODE_FETCH_AND_ADD),
    /** As {@link #SEND}, and revokes the key of one of the peer's type 2 windows. */
    SEND_WITH_INVALIDATE(Abi.OPCODE_SEND_WITH_INVALIDATE),
    /** Binds a local type 2 window. */
    BIND_WINDOW(Abi.OPCODE_BIND_WINDOW),
    /** Revokes the key of a local type 2 window. */
    INVALIDATE(Abi.OPCODE_INVALIDATE);

    final int code;

    Opcode(int code) {
        this.code = code;
    }

    Opcode withImmediate() {
        return switch (this) {
            case SEND, SEND_WITH_IMMEDIATE -> SEND_WITH_IMMEDIATE;
            case WRITE, WRITE_WITH_IMMEDIATE -> WRITE_WITH_IMMEDIATE;
            default ->
                throw new IllegalStateException("Cannot give a " + this + " request immediate data: only plain"
                        + " sends and writes carry it. Follow the request with a send.");
        };
    }

    Opcode withInvalidate() {
        return switch (this) {
            case SEND, SEND_WITH_INVALIDATE -> SEND_WITH_INVALIDATE;
            case INVALIDATE -> INVALIDATE;
            default ->
                throw new IllegalStateException("Cannot have a " + this + " request invalidate a key: only a send"
                        + " without immediate data can. Follow the request with one.");
        };
    }

    boolean isAtomic() {
        return this == COMPARE_AND_SWAP || this == FETCH_AND_ADD;
    }
}
