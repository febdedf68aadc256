package io.verbena.tests;

import static io.verbena.tests.Rig.PATIENCE;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.verbena.BufferPool;
import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.EndpointOptions;
import io.verbena.LeasedBuffer;
import io.verbena.RdmaTimeoutException;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.concurrent.Future;

/** Two connected endpoints, each in a group of its own. */
record Endpoints(Endpoint client, Endpoint server) {
    /** The longest message that the lab carries in good time. */
    static final int LARGE = Rig.IN_LAB ? 16 << 20 : 100 << 20;

    static EndpointOptions options() {
        return EndpointOptions.defaults()
                .connectTimeout(PATIENCE)
                .memoryBudget(1L << 30)
                .linger(Duration.ZERO);
    }

    static EndpointGroup group(Rig rig, EndpointOptions options) throws IOException {
        return rig.own(EndpointGroup.open(options));
    }

    static EndpointListener listen(EndpointGroup group) throws IOException {
        return Rig.keep(group.listen(new InetSocketAddress(Rig.HOST, 0)));
    }

    static Endpoints open(Rig rig) throws Exception {
        return open(rig, options());
    }

    static Endpoints open(Rig rig, EndpointOptions options) throws Exception {
        return join(group(rig, options), group(rig, options));
    }

    static Endpoints join(EndpointGroup clients, EndpointGroup servers) throws Exception {
        try (EndpointListener listener = listen(servers)) {
            var pair = new Endpoints(clients.connect(Rig.HOST, listener.port()), listener.accept(PATIENCE));
            assertThat(pair.client.deviceName()).isEqualTo(Rig.DEVICE);
            return Rig.keep(pair);
        }
    }

    BufferPool clientPool() {
        return client.group().pool();
    }

    BufferPool serverPool() {
        return server.group().pool();
    }

    void assertWorks() throws Exception {
        client.send(numbered(1, 8), PATIENCE);
        server.send(server.receive(PATIENCE), PATIENCE);
        assertThat(take(client.receive(PATIENCE))).isEqualTo(numbered(1, 8));
    }

    /** Sends until the receiver's backlog is full, and returns how many went. */
    int fill(int size) throws Exception {
        for (int sent = 0; ; sent++) {
            try {
                client.send(numbered(sent, size), Duration.ofMillis(Rig.IN_LAB ? 1500 : 300));
            } catch (RdmaTimeoutException full) {
                return sent;
            }
        }
    }

    /** A message that starts and ends with its number. */
    static byte[] numbered(int number, int size) {
        return ByteBuffer.allocate(size)
                .order(ByteOrder.LITTLE_ENDIAN)
                .putInt(0, number)
                .putInt(size - 4, number)
                .array();
    }

    static byte[] take(LeasedBuffer message) {
        try (message) {
            return message.toByteArray();
        }
    }

    static void assertFails(Future<?> future, Class<? extends Throwable> type, String... words) {
        assertThatThrownBy(() -> Rig.resultOf(future))
                .cause()
                .isInstanceOf(type)
                .hasMessageContainingAll(words.length == 0 ? new String[] {" "} : words);
    }
}
