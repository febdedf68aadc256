package io.verbena.examples.sockets;

import io.verbena.RdmaSockets;
import io.verbena.examples.support.Flags;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.StandardSocketOptions;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.channels.spi.SelectorProvider;
import java.util.List;
import java.util.Locale;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import jdk.net.ExtendedSocketOptions;
import org.jspecify.annotations.Nullable;

/** Times transfers over a socket channel, as rdma-core's {@code rstream} does. Either side may be that tool. */
public final class Rstream {
    private static final String USAGE = """
        rstream [-s SERVER] [-b BIND_ADDRESS] [-p PORT] [-B BUFFER] [-k KEEPALIVE_SECONDS]
                       [-S SIZE] [-C COUNT] [-I ITERATIONS] [-T OPTION]...
          -T v verifies the data, and -T s uses TCP. It spins unless -T b blocks or -T a uses a selector.\
        """;
    private static final int SYNC_SIZE = 16;

    /** Pairs of a message size and a count. They run on one connection for latency, and on another for bandwidth. */
    private static final int[][] DEFAULT_RUNS = {{64, 100_000}, {4096, 10_000}, {65_536, 1000}, {1 << 20, 100}};

    private record Run(String name, int size, int count, int iterations) {}

    private final Flags flags;
    private final String options;
    private final SelectorProvider provider;

    /** Verified bytes count up from 0, across all runs. */
    private byte nextSent;

    private byte nextReceived;

    private Rstream(String[] args) throws IOException {
        flags = new Flags(args, USAGE);
        flags.require(flags.all('T').stream()
                .allMatch(option -> option.matches("v(erify)?|s(ockets?)?|b(lock(ing)?)?|a(sync)?|n(onblock(ing)?)?")));
        options = flags.all('T').stream().map(option -> option.substring(0, 1)).collect(Collectors.joining());
        provider = options.contains("s")
                ? SelectorProvider.provider()
                : RdmaSockets.withoutTcpFallback().selectorProvider();
    }

    public static void main(String[] args) throws IOException {
        var rstream = new Rstream(args);
        if (rstream.flags.has('s')) {
            rstream.runClient();
        } else {
            rstream.runServer();
        }
    }

    private List<List<Run>> connections() {
        if (flags.has('S') || flags.has('C') || flags.has('I')) {
            int max = Integer.MAX_VALUE;
            return List.of(List.of(new Run(
                    "custom",
                    flags.number('S', 1000, SYNC_SIZE, 1 << 30),
                    flags.number('C', 1000, 1, max),
                    flags.number('I', 1, 1, max))));
        }
        return List.of(
                Stream.of(DEFAULT_RUNS)
                        .map(run -> new Run("latency", run[0], 1, run[1]))
                        .toList(),
                Stream.of(DEFAULT_RUNS)
                        .map(run -> new Run("bandwidth", run[0], run[1], 1))
                        .toList());
    }

    private int bufferSize() {
        return flags.number('B', 1 << 19, 1, Integer.MAX_VALUE);
    }

    private void runClient() throws IOException {
        for (List<Run> runs : connections()) {
            try (SocketChannel channel = provider.openSocketChannel()) {
                channel.setOption(StandardSocketOptions.SO_RCVBUF, bufferSize());
                channel.setOption(StandardSocketOptions.SO_SNDBUF, bufferSize());
                if (flags.has('b')) {
                    channel.bind(new InetSocketAddress(flags.text('b', ""), 0));
                }
                channel.socket().connect(new InetSocketAddress(flags.text('s', ""), flags.port(7471)));
                runAll(channel, runs, true);
            }
        }
    }

    private void runServer() throws IOException {
        List<List<Run>> connections = connections();
        try (ServerSocketChannel server = provider.openServerSocketChannel()) {
            server.setOption(StandardSocketOptions.SO_RCVBUF, bufferSize());
            server.socket().bind(new InetSocketAddress(flags.text('b', "0.0.0.0"), flags.port(7471)));
            System.out.println("Listening on port " + server.socket().getLocalPort());
            for (List<Run> runs : connections) {
                try (SocketChannel channel = server.accept()) {
                    runAll(channel, runs, false);
                    // With -T a, rdma-core's client gives up when it sees a close, even with bytes left to read.
                    channel.configureBlocking(true);
                    channel.read(ByteBuffer.allocate(1));
                }
            }
        }
    }

    private void runAll(SocketChannel channel, List<Run> runs, boolean isClient) throws IOException {
        channel.setOption(StandardSocketOptions.TCP_NODELAY, true);
        if (flags.has('k')) {
            channel.setOption(ExtendedSocketOptions.TCP_KEEPIDLE, flags.number('k', 1, 1, Short.MAX_VALUE));
            channel.setOption(StandardSocketOptions.SO_KEEPALIVE, true);
        }
        channel.configureBlocking(options.contains("b"));
        try (Selector selector = provider.openSelector()) {
            SelectionKey key = options.contains("a") && !channel.isBlocking() ? channel.register(selector, 0) : null;
            for (Run run : runs) {
                ByteBuffer buffer = ByteBuffer.allocateDirect(run.size());
                runIteration(channel, key, buffer.slice(0, SYNC_SIZE), 1, isClient);
                long start = System.nanoTime();
                for (int iteration = 0; iteration < run.iterations(); iteration++) {
                    runIteration(channel, key, buffer, run.count(), isClient);
                }
                report(
                        run,
                        System.nanoTime() - start,
                        RdmaSockets.deviceOf(channel).orElse("TCP"));
            }
        }
    }

    /** The client sends {@code count} buffers, and then the server does. */
    private void runIteration(
            SocketChannel channel, @Nullable SelectionKey key, ByteBuffer buffer, int count, boolean isClient)
            throws IOException {
        boolean verifies = options.contains("v");
        for (long transfer = 0; transfer < 2L * count; transfer++) {
            boolean sends = isClient == (transfer < count);
            for (int at = 0; verifies && sends && at < buffer.capacity(); at++) {
                buffer.put(at, nextSent++);
            }
            transferFully(channel, key, buffer.clear(), sends);
            for (int at = 0; verifies && !sends && at < buffer.capacity(); at++) {
                if (buffer.get(at) != nextReceived++) {
                    throw new IOException("data verification failed at byte " + at + ". Give both sides -T v.");
                }
            }
        }
    }

    private static void transferFully(
            SocketChannel channel, @Nullable SelectionKey key, ByteBuffer buffer, boolean sends) throws IOException {
        while (buffer.hasRemaining()) {
            int count = sends ? channel.write(buffer) : channel.read(buffer);
            if (count < 0) {
                throw new IOException("The peer left early. Give both sides the same -S, -C and -I.");
            }
            if (count == 0 && key != null) {
                key.interestOps(sends ? SelectionKey.OP_WRITE : SelectionKey.OP_READ);
                key.selector().select(ready -> {});
            }
        }
    }

    private void report(Run run, long nanos, String device) {
        double transfers = 2.0 * run.count() * run.iterations();
        System.out.printf(
                Locale.ROOT,
                "%s: %d x %d x %d bytes each way on %s, %.2f Gb/s, %.2f microseconds a transfer%s%n",
                run.name(),
                run.iterations(),
                run.count(),
                run.size(),
                device,
                transfers * run.size() * Byte.SIZE / nanos,
                nanos / transfers / 1000,
                options.contains("v") ? ", verified" : "");
    }
}
