package io.verbena.examples;

import io.verbena.examples.endpoints.FileTransfer;
import io.verbena.examples.endpoints.KvStore;
import io.verbena.examples.endpoints.Rpc;
import io.verbena.examples.endpoints.TaggedPingPong;
import io.verbena.examples.rdmacore.Mckey;
import io.verbena.examples.rdmacore.RdmaClient;
import io.verbena.examples.rdmacore.RdmaServer;
import io.verbena.examples.rdmacore.Udaddy;
import io.verbena.examples.rdmacore.VerbsPingPong;
import io.verbena.examples.sockets.Rstream;
import io.verbena.examples.sockets.SocketHello;
import io.verbena.examples.verbs.AtomicCounter;
import io.verbena.examples.verbs.Loopback;
import io.verbena.examples.verbs.OneSided;
import io.verbena.examples.verbs.PingPong;
import java.io.IOException;
import java.io.PrintStream;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Runs an example by name; this is {@code verbena-example}. */
public final class Examples {
    private interface Program {
        void run(String[] args) throws Exception;
    }

    private record Example(String name, Program program, String summary) {}

    private static final List<Example> ALL = List.of(
            new Example("hello", Hello::main, "sends a greeting with a stateful call"),
            new Example("messages", Messages::main, "the same through endpoints"),
            new Example("sockets", SocketHello::main, "the same through sockets"),
            new Example("rstream", Rstream::main, "times a socket; the peer may be rdma-core's rstream"),
            new Example("kv-store", KvStore::main, "a store whose gets are one-sided reads"),
            new Example("file-transfer", FileTransfer::main, "serves and fetches files by batched reads"),
            new Example("rpc", Rpc::main, "many calls in flight from many threads"),
            new Example("tagged-pingpong", TaggedPingPong::main, "tagged messages with no connections to manage"),
            new Example("ping-pong", PingPong::main, "stateful calls in a loop"),
            new Example("one-sided", OneSided::main, "reads and writes a peer's memory"),
            new Example("atomic-counter", AtomicCounter::main, "counts in a peer's memory with atomics"),
            new Example("loopback", Loopback::main, "connects two queue pairs with no connection manager"),
            pingPong(VerbsPingPong.Kind.RC, "over a reliable connection"),
            pingPong(VerbsPingPong.Kind.UC, "over an unreliable connection"),
            pingPong(VerbsPingPong.Kind.UD, "with datagrams"),
            pingPong(VerbsPingPong.Kind.SRQ, "with a shared receive queue"),
            new Example("udaddy", Udaddy::main, "looks up a datagram service, ours or rdma-core's"),
            new Example("mckey", Mckey::main, "sends to or receives from a multicast group"),
            new Example("rdma-server", RdmaServer::main, "answers rdma_client, ours or rdma-core's"),
            new Example("rdma-client", RdmaClient::main, "calls rdma_server, ours or rdma-core's"),
            new Example("demo", Demo::main, "times messages, reads and writes between two JVMs"));

    private static Example pingPong(VerbsPingPong.Kind kind, String how) {
        String name = kind.name().toLowerCase(Locale.ROOT);
        return new Example(
                name + "-pingpong", args -> VerbsPingPong.run(kind, args), "ibv_" + name + "_pingpong: " + how);
    }

    public static void main(String[] args) throws Exception {
        String name = args.length > 0 ? args[0] : "";
        Optional<Example> chosen = ALL.stream()
                .filter(example -> example.name().equals(name.replace('_', '-')))
                .findFirst();
        if (chosen.isEmpty()) {
            boolean wantsHelp = name.equals("-h") || name.equals("--help");
            PrintStream out = wantsHelp ? System.out : System.err;
            out.println("Usage: verbena-example NAME [ARGUMENTS]");
            ALL.forEach(example -> out.printf("  %-15s %s%n", example.name(), example.summary()));
            System.exit(wantsHelp ? 0 : 2);
        }
        try {
            chosen.get().program().run(Arrays.copyOfRange(args, 1, args.length));
        } catch (NumberFormatException e) {
            fail(2, name + ": a number was expected. " + e.getMessage());
        } catch (IllegalArgumentException e) {
            fail(2, e.getMessage());
        } catch (IOException e) {
            fail(1, name + ": " + e.getMessage());
        }
    }

    private static void fail(int status, @Nullable String message) {
        System.err.println(message);
        System.exit(status);
    }
}
