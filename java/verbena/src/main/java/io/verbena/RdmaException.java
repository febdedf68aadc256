package io.verbena;

import java.io.IOException;

/** A failure of a device, the network or a peer. The message gives the attempt, the cause and the remedy. */
public class RdmaException extends IOException {
    private static final long serialVersionUID = 1L;

    RdmaException(String message) {
        super(message);
    }
}
