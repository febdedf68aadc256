package io.verbena;

/** The host answered, and has no RDMA listener on that port. */
public final class NobodyListeningException extends RdmaException {
    private static final long serialVersionUID = 1L;

    NobodyListeningException(String message) {
        super(message);
    }
}
