package io.verbena.benchmarks.ipc;

import io.verbena.benchmarks.support.Baselines;
import io.aeron.Aeron;
import io.verbena.Connection;
import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.IdleStrategy;
import io.verbena.Listener;
import io.verbena.TaggedEndpoint;
import io.verbena.cli.perf.TestType;
import io.verbena.cli.perf.PingPongSide;
import io.verbena.cli.perf.TestParameters;
import io.verbena.cli.perf.Session;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicLong;
import org.HdrHistogram.Histogram;
import org.jspecify.annotations.Nullable;

/** Sets up the two ends of each entrant. The leader and its peer make the same calls in the same order. */
final class BenchmarkSetup {
    private static final Duration TIMEOUT = Duration.ofSeconds(60);

    /** One side's end of an entrant. */
    interface Lane {
        /** Runs {@code count} rounds or messages. The leader gets their nanoseconds, and any round trips. */
        long run(int count, Histogram roundTrips) throws IOException, InterruptedException;
    }

    private final boolean leads;
    private final Path folder;
    private final ControlSocket control;
    private @Nullable Aeron aeron;
    private int lanes;

    BenchmarkSetup(boolean leads, Path folder, ControlSocket control) {
        this.leads = leads;
        this.folder = folder;
        this.control = control;
    }

    Lane open(Workload entrant) throws IOException, InterruptedException {
        int size = entrant.size();
        TestType drill = entrant.transport().drill;
        lanes++;
        if (drill != null) {
            return verbena(new TestParameters(drill, size));
        }
        return switch (entrant.transport()) {
            case FLOOR -> pingPong(new CacheLinePingPong(folder.resolve("floor" + lanes), leads));
            case ENDPOINT -> pingPong(new EndpointWorkloads.Polling(endpoint(), size));
            case ENDPOINT_BLOCKING -> pingPong(new EndpointWorkloads.Blocking(endpoint(), size));
            case ENDPOINT_STREAM -> EndpointWorkloads.stream(endpoint(), size, leads);
            case TAGGED -> pingPong(tagged(size));
            case AERON -> pingPong(new AeronPingPong(aeron(), lanes, size, leads));
            case TCP_SPINNING -> pingPong(new SocketPingPong(tcp(), size, false));
            case TCP_BLOCKING -> pingPong(new SocketPingPong(tcp(), size, true));
            case UNIX_SPINNING -> pingPong(new SocketPingPong(unix(), size, false));
            case UNIX_BLOCKING -> pingPong(new SocketPingPong(unix(), size, true));
            case MEMCPY -> memcpy(size);
            default -> throw new IllegalArgumentException(entrant + " is a program of its own.");
        };
    }

    private Aeron aeron() {
        if (aeron == null) {
            aeron = AeronPingPong.connect(folder.resolve("aeron"));
        }
        return aeron;
    }

    private Lane verbena(TestParameters plan) throws IOException, InterruptedException {
        if (leads) {
            return Session.call(Connection.resolve("localhost", control.read()), plan, IdleStrategy.SPIN_THEN_BLOCK)
                    ::lead;
        }
        try (Listener listener = Listener.bind(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0))) {
            control.write(listener.port());
            Session session = Session.answer(listener.awaitRequest(TIMEOUT), IdleStrategy.SPIN_THEN_BLOCK);
            return (count, roundTrips) -> session.follow() ? 0 : -1;
        }
    }

    private Endpoint endpoint() throws IOException, InterruptedException {
        EndpointGroup group = EndpointGroup.open();
        if (leads) {
            return group.connect("localhost", control.read());
        }
        try (EndpointListener listener = group.listen(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0))) {
            control.write(listener.port());
            return listener.accept(TIMEOUT);
        }
    }

    private PingPongSide tagged(int size) throws IOException, InterruptedException {
        TaggedEndpoint endpoint =
                EndpointGroup.open().openTagged(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0));
        control.write(endpoint.port());
        return new EndpointWorkloads.Tagged(endpoint, endpoint.insert("localhost", control.read()), size);
    }

    private Lane pingPong(PingPongSide exchange) {
        var numbers = new AtomicLong(1);
        return (count, roundTrips) -> {
            long first = numbers.getAndAdd(count + 1L);
            long start = System.nanoTime();
            if (leads) {
                PingPongSide.lead(exchange, first, count, roundTrips);
            } else {
                PingPongSide.follow(exchange, first, count);
            }
            return System.nanoTime() - start;
        };
    }

    private Lane memcpy(int size) {
        ByteBuffer target =
                ByteBuffer.allocateDirect(size + 4096).alignedSlice(4096).slice(0, size);
        ByteBuffer source =
                ByteBuffer.allocateDirect(size + 4096).alignedSlice(4096).slice(0, size);
        return (count, roundTrips) -> {
            long start = System.nanoTime();
            Baselines.copy(target, source, leads ? count : 0);
            return System.nanoTime() - start;
        };
    }

    private SocketChannel tcp() throws IOException {
        if (leads) {
            return SocketChannel.open(new InetSocketAddress(InetAddress.getLoopbackAddress(), control.read()));
        }
        try (var server = ServerSocketChannel.open().bind(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0))) {
            control.write(server.socket().getLocalPort());
            return server.accept();
        }
    }

    private SocketChannel unix() throws IOException {
        var address = UnixDomainSocketAddress.of(folder.resolve("socket" + lanes));
        if (leads) {
            control.read();
            return SocketChannel.open(address);
        }
        try (var server = ServerSocketChannel.open(StandardProtocolFamily.UNIX).bind(address)) {
            control.write(0);
            return server.accept();
        }
    }
}
