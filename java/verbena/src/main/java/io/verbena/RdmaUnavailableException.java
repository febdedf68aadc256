package io.verbena;

/** What was asked for is not on this machine: the device, rdma-core, or Verbena's own native library. */
public final class RdmaUnavailableException extends RdmaException {
    private static final long serialVersionUID = 1L;

    RdmaUnavailableException(String message) {
        super(message);
    }
}
