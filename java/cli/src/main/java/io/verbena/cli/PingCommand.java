package io.verbena.cli;

import io.verbena.Connection;
import io.verbena.Listener;
import io.verbena.cli.support.HelpOption;
import io.verbena.cli.support.Ranges;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.time.temporal.ChronoUnit;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.Spec;

/** The command line of {@code verbena ping}, which is rping's. */
@Command(
        name = "ping",
        sortOptions = false,
        description =
                "Tests a connection with sends, RDMA reads and RDMA writes. Either side may be rdma-core's rping.")
final class PingCommand implements Callable<Integer> {
    @Spec
    private CommandSpec spec;

    @Option(names = "-s", description = "Be the server, for one client.")
    private boolean server;

    @Option(names = "-c", description = "Be the client.")
    private boolean client;

    @Option(
            names = "-a",
            paramLabel = "ADDRESS",
            description = "The address to listen on (default: all) or to call (default: localhost).")
    private @Nullable String address;

    @Option(
            names = "-p",
            paramLabel = "PORT",
            description = "The port (default: ${DEFAULT-VALUE}). A server may give 0 for a free one.")
    private int port = 7174;

    @Option(
            names = "-C",
            paramLabel = "ROUNDS",
            description = "How many rounds to run, or on the server to expect at least (default: 0, for ever).")
    private long rounds;

    @Option(
            names = "-S",
            paramLabel = "BYTES",
            description = "The client's message size (default: ${DEFAULT-VALUE}). This server takes any.")
    private int size = 64;

    @Option(names = "-V", description = "Check that each message comes back unchanged.")
    private boolean validate;

    @Option(names = "-v", description = "Print each message.")
    private boolean verbose;

    @Mixin
    HelpOption help;

    @Override
    public Integer call() throws IOException, InterruptedException {
        if (server == client) {
            throw new ParameterException(spec.commandLine(), "Give one of -s (server) and -c (client).");
        }
        Ranges.require(spec, "-p", port, server ? 0 : 1, 65_535);
        Ranges.require(spec, "-C", rounds, 0, Long.MAX_VALUE);
        Ranges.require(spec, "-S", size, Ping.MIN_SIZE, Ping.MAX_SIZE);
        if (server) {
            serve();
        } else {
            try (Connection connection = Connection.resolve(address == null ? "localhost" : address, port)) {
                new Ping(connection, verbose).runClient(rounds, size, validate);
                report(rounds, connection);
            }
        }
        return 0;
    }

    private void serve() throws IOException, InterruptedException {
        Connection request;
        try (Listener listener =
                address == null ? Listener.bind(port) : Listener.bind(new InetSocketAddress(address, port))) {
            System.err.println("Listening on port " + listener.port());
            request = listener.awaitRequest(ChronoUnit.FOREVER.getDuration());
        }
        try (request) {
            report(new Ping(request, verbose).runServer(rounds), request);
        }
    }

    private static void report(long done, Connection connection) {
        System.err.println(done + " rounds with "
                + connection.remoteAddress().getAddress().getHostAddress() + " on " + connection.device());
    }
}
