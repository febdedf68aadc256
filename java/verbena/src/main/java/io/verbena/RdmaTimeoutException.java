package io.verbena;

/** The time allowed for a wait has passed. */
public final class RdmaTimeoutException extends RdmaException {
    private static final long serialVersionUID = 1L;

    RdmaTimeoutException(String message) {
        super(message);
    }
}
