package io.verbena;

/** The process or the device has run out of something: locked memory, memory or file descriptors. */
public final class ResourceLimitException extends RdmaException {
    private static final long serialVersionUID = 1L;

    ResourceLimitException(String message) {
        super(message);
    }
}
