package io.verbena;

/** The peer has closed its endpoint. Every message that it sent before that has been received. */
public final class PeerClosedException extends RdmaException {
    private static final long serialVersionUID = 1L;

    PeerClosedException(String message) {
        super(message);
    }
}
