package io.verbena;

/** The other side turned the connection down, or gave it up, before it was established. */
public final class ConnectionRejectedException extends RdmaException {
    private static final long serialVersionUID = 1L;

    private final byte[] privateData;

    ConnectionRejectedException(String message) {
        this(message, new byte[0]);
    }

    ConnectionRejectedException(String message, byte[] privateData) {
        super(message);
        this.privateData = privateData;
    }

    /** Returns what the listener gave to {@link Connection#reject(byte[])}, padded with zeros; it may be empty. */
    public byte[] privateData() {
        return privateData.clone();
    }
}
