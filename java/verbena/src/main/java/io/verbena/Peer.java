package io.verbena;

import io.verbena.internal.jni.Abi;
import java.net.InetSocketAddress;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * Another {@link TaggedEndpoint}, as one of ours knows it: by {@link TaggedEndpoint#insert(String, int)}, or as the
 * {@linkplain LeasedBuffer#source() source} of a message. Two objects for one peer are equal.
 */
public final class Peer {
    /** Stands for every peer in a receive. */
    public static final Peer ANY = new Peer(null, Abi.ENDPOINT_ANY_PEER, new InetSocketAddress(0));

    final long id;
    private final @Nullable EndpointCore owner;
    private final InetSocketAddress address;

    Peer(@Nullable EndpointCore owner, long id, InetSocketAddress address) {
        this.owner = owner;
        this.id = id;
        this.address = address;
    }

    /** Returns where it listens. */
    public InetSocketAddress address() {
        return address;
    }

    long asSourceOf(EndpointCore user) {
        return owner == null ? id : asTargetOf(user);
    }

    long asTargetOf(EndpointCore user) {
        if (!user.equals(owner)) {
            String why = owner == null ? "it is only for receiving" : "it belongs to another endpoint";
            throw new IllegalArgumentException(
                    "Cannot use " + this + ": " + why + ". Insert the peer into this endpoint.");
        }
        return id;
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof Peer peer && peer.id == id && Objects.equals(peer.owner, owner);
    }

    @Override
    public int hashCode() {
        return Long.hashCode(id);
    }

    @Override
    public String toString() {
        return owner == null ? "Peer.ANY" : "Peer[" + address + "]";
    }
}
