package io.verbena;

/** A port's attributes at the moment of {@link Device#port} ({@code ibv_port_attr}). It never changes. */
public final class Port {
    /** A port's logical state. */
    public enum State {
        /** There is no link. */
        DOWN,
        /** There is a link, and no subnet manager has configured the port. */
        INITIALIZING,
        /** The subnet manager has configured the port, and not yet activated it. */
        ARMED,
        /** The port carries traffic. */
        ACTIVE
    }

    /** What a port is plugged into. */
    public enum LinkLayer {
        /** An InfiniBand fabric. */
        INFINIBAND,
        /** Ethernet, for RoCE and iWARP. */
        ETHERNET,
        /** Nothing: this is the embedded device. */
        SHARED_MEMORY
    }

    private final int number;
    private final long[] facts;

    Port(int number, long[] facts) {
        this.number = number;
        this.facts = facts;
    }

    /** Returns the port's number, counted from 1. */
    public int number() {
        return number;
    }

    /** Returns the state. Only an active port carries traffic. */
    public State state() {
        return switch ((int) facts[Abi.PORT_STATE]) {
            case Abi.PORT_STATE_INITIALIZING -> State.INITIALIZING;
            case Abi.PORT_STATE_ARMED -> State.ARMED;
            case Abi.PORT_STATE_ACTIVE, Abi.PORT_STATE_ACTIVE_DEFERRED -> State.ACTIVE;
            default -> State.DOWN;
        };
    }

    /** Returns the link layer. */
    public LinkLayer linkLayer() {
        return switch ((int) facts[Abi.PORT_LINK_LAYER]) {
            case Abi.LINK_LAYER_ETHERNET -> LinkLayer.ETHERNET;
            case Abi.LINK_LAYER_SHARED_MEMORY -> LinkLayer.SHARED_MEMORY;
            default -> LinkLayer.INFINIBAND;
        };
    }

    /** Returns the InfiniBand local identifier, which is 0 on other link layers. */
    public int lid() {
        return (int) facts[Abi.PORT_LID];
    }

    /** Returns the MTU in use, in bytes. */
    public int activeMtu() {
        return (int) facts[Abi.PORT_ACTIVE_MTU];
    }

    /** Returns the greatest MTU that the port supports, in bytes. */
    public int maxMtu() {
        return (int) facts[Abi.PORT_MAX_MTU];
    }

    /** Returns the most bytes that one request can move. */
    public long maxMessageSize() {
        return facts[Abi.PORT_MAX_MESSAGE_SIZE];
    }

    @Override
    public String toString() {
        return "Port[" + number + ", " + state() + ", " + linkLayer() + ", MTU " + activeMtu() + "]";
    }
}
