package io.verbena;

/** No device reaches the address. The message lists the addresses that would work, or says what to check. */
public final class NoRdmaRouteException extends RdmaException {
    private static final long serialVersionUID = 1L;

    NoRdmaRouteException(String message) {
        super(message);
    }
}
