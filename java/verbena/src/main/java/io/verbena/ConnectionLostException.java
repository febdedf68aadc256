package io.verbena;

/** An endpoint's connection has failed: the peer died, fell silent or broke the protocol, or a request was refused. */
public final class ConnectionLostException extends RdmaException {
    private static final long serialVersionUID = 1L;

    ConnectionLostException(String message) {
        super(message);
    }
}
