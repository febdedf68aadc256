package io.verbena;

import io.verbena.internal.jni.Abi;
import java.util.stream.Stream;

/** How a {@link QueuePair} carries messages ({@code enum ibv_qp_type}). */
public enum Transport {
    /** To one peer, in order and acknowledged. It has every operation. */
    RELIABLE_CONNECTED(Abi.TRANSPORT_RELIABLE),
    /**
     * To one peer, with sends and writes only. A message that finds no receive, or has a wrong key, is lost without a
     * word, and success means only that it left.
     */
    UNRELIABLE_CONNECTED(Abi.TRANSPORT_UNRELIABLE),
    /** To any number of peers and groups, with sends of up to one MTU. Success means only that the datagram left. */
    UNRELIABLE_DATAGRAM(Abi.TRANSPORT_DATAGRAM);

    final int code;

    Transport(int code) {
        this.code = code;
    }

    static Transport of(long code) {
        return Stream.of(values())
                .filter(transport -> transport.code == code)
                .findFirst()
                .orElseThrow(() -> new IllegalArgumentException("there is no transport " + code));
    }
}
