package io.verbena.benchmarks.layers;

import io.verbena.Device;
import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.EndpointOptions;
import io.verbena.LeasedBuffer;
import java.io.IOException;
import java.net.InetSocketAddress;
import org.jspecify.annotations.Nullable;

/** An endpoint in the blocking style. Each message is a new buffer from the pool. */
record EndpointMessageChannel(Endpoint endpoint, int size) implements MessageChannel {
    static MessageChannel accept(int size, Announcer announcer) throws IOException, InterruptedException {
        try (EndpointListener listener = EndpointGroup.open().listen(0)) {
            announcer.announce("" + listener.port());
            return new EndpointMessageChannel(listener.accept(TIMEOUT), size);
        }
    }

    static MessageChannel connect(int size, InetSocketAddress address, @Nullable Device device)
            throws IOException, InterruptedException {
        EndpointOptions options = device == null
                ? EndpointOptions.defaults()
                : EndpointOptions.defaults().device(device);
        return new EndpointMessageChannel(EndpointGroup.open(options).connect(address), size);
    }

    @Override
    public void send(long number) throws IOException, InterruptedException {
        endpoint.send(endpoint.group().pool().acquire(size, TIMEOUT).putLong(0, number), TIMEOUT);
    }

    @Override
    public long receive() throws IOException, InterruptedException {
        try (LeasedBuffer message = endpoint.receive(TIMEOUT)) {
            return message.getLong(0);
        }
    }

    @Override
    public void close() throws IOException {
        endpoint.group().close();
    }
}
