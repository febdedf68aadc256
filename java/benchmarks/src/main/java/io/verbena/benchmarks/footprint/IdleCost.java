package io.verbena.benchmarks.footprint;

import com.sun.management.OperatingSystemMXBean;
import io.verbena.PollCompletions;
import io.verbena.RdmaSockets;
import io.verbena.ReceiveRequest;
import io.verbena.benchmarks.support.Commands;
import io.verbena.benchmarks.support.Jvm;
import io.verbena.benchmarks.support.LoopbackConnections;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.ref.Reference;
import java.net.InetSocketAddress;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.channels.spi.SelectorProvider;
import java.time.Duration;
import java.util.List;

/** Prints the share of a core that a JVM uses while it holds both ends of connections and waits on them. */
public final class IdleCost {
    /** How many connections the "sockets" layer holds. */
    public static final int SOCKET_PAIRS = 100;

    private static final Duration WAIT = Duration.ofSeconds(5);

    private IdleCost() {}

    private interface Wait {
        void run(Duration timeout) throws IOException, InterruptedException;
    }

    /** Returns the share of a core, measured in a new JVM. The layer is "verbs" or "sockets". */
    public static double measure(String layer) throws IOException, InterruptedException {
        return Double.parseDouble(Commands.output(Jvm.JNI.command(IdleCost.class.getName(), List.of(layer)))
                .strip());
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        Wait wait = args[0].equals("verbs") ? onVerbs() : onSockets();
        var system = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
        wait.run(Duration.ofSeconds(1));

        long before = system.getProcessCpuTime();
        wait.run(WAIT);
        System.out.println((double) (system.getProcessCpuTime() - before) / WAIT.toNanos());
        Reference.reachabilityFence(wait);
    }

    private static Wait onVerbs() throws IOException, InterruptedException {
        var connections = new LoopbackConnections();
        connections.connect().server().postReceive(ReceiveRequest.empty());
        PollCompletions poll = connections.serverQueue.preparePoll(1);
        return timeout -> {
            poll.execute(timeout);
            Reference.reachabilityFence(connections);
        };
    }

    private static Wait onSockets() throws IOException {
        SelectorProvider provider = RdmaSockets.withoutTcpFallback().selectorProvider();
        Selector selector = provider.openSelector();
        try (ServerSocketChannel server =
                provider.openServerSocketChannel().bind(new InetSocketAddress("localhost", 0))) {
            for (int i = 0; i < SOCKET_PAIRS; i++) {
                SocketChannel client = provider.openSocketChannel();
                client.connect(server.getLocalAddress());
                client.configureBlocking(false).register(selector, SelectionKey.OP_READ);
                server.accept().configureBlocking(false).register(selector, SelectionKey.OP_READ);
            }
        }
        return timeout -> selector.select(timeout.toMillis());
    }
}
