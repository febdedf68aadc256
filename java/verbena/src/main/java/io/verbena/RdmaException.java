package io.verbena;

import java.io.IOException;

/** A failure of a device, the network or a peer. The message gives the attempt, the cause and the remedy. */
public class RdmaException extends IOException {
    private static final long serialVersionUID = 1L;

    // Each subclass that native code reports needs this constructor too: Exceptions.create looks it up.
    RdmaException(String message) {
        super(message);
    }
}
