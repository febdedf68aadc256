package io.verbena;

/** Another listener has the port. RDMA ports are separate from TCP's. */
public final class AddressInUseException extends RdmaException {
    private static final long serialVersionUID = 1L;

    AddressInUseException(String message) {
        super(message);
    }
}
