package io.verbena.examples;

import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.LeasedBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;

/** Sends one message through endpoints. */
public final class Messages {
    public static void main(String[] args) throws Exception {
        Duration timeout = Duration.ofSeconds(10);
        try (EndpointGroup group = EndpointGroup.open();
                EndpointListener listener = group.listen(0);
                Endpoint client = group.connect("localhost", listener.port());
                Endpoint server = listener.accept(timeout)) {
            client.send("Hello, RDMA".getBytes(StandardCharsets.UTF_8), timeout);
            try (LeasedBuffer message = server.receive(timeout)) {
                System.out.println(StandardCharsets.UTF_8.decode(message.buffer()));
            }
        }
    }
}
