package io.verbena.cli.perf;

import io.verbena.Connection;
import io.verbena.Device;
import io.verbena.IdleStrategy;
import io.verbena.Listener;
import io.verbena.Port;
import io.verbena.Provider;
import io.verbena.RouteOptions;
import io.verbena.Transport;
import io.verbena.cli.support.HelpOption;
import io.verbena.cli.support.PeerJvm;
import io.verbena.cli.support.Ranges;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.Parameters;
import picocli.CommandLine.Spec;

/** The command line of {@code verbena perf}. */
@Command(
        name = "perf",
        sortOptions = false,
        description =
                "Measures latency or bandwidth. With no host it serves one client, whose options decide what runs.")
public final class PerfCommand implements Callable<Integer> {

    private static final Duration LATER_WARM_UP = Duration.ofMillis(300);
    private static final List<Integer> ALL_SIZES =
            IntStream.rangeClosed(3, 23).mapToObj(bits -> 1 << bits).toList();

    @Spec
    private CommandSpec spec;

    @Parameters(index = "0", paramLabel = "TEST", description = "One of ${COMPLETION-CANDIDATES}.")
    private TestType type;

    @Parameters(index = "1", arity = "0..1", paramLabel = "HOST", description = "The server's name or address.")
    private @Nullable String host;

    @Option(
            names = "--local",
            description = "Start a server in a second JVM, on localhost or on HOST if that is this host.")
    private boolean local;

    @Option(
            names = "--size",
            paramLabel = "N",
            converter = SizeConverter.class,
            description = "Bytes in a message, such as 8, 4K or 1M (default: 64 for latency, 64K for bandwidth).")
    private @Nullable Long size;

    @Option(
            names = "--transport",
            paramLabel = "rc|uc|ud",
            description = "Reliable connected (the default), unreliable connected, or datagrams.")
    private String transportName = "rc";

    @Option(names = "--all-sizes", description = "Run every power of two from 8 bytes to 8 MiB, or to the MTU for ud.")
    private boolean allSizes;

    @Option(
            names = "--iters",
            paramLabel = "N",
            description = "Iterations at each size, after the warm-up (default: a second's worth).")
    private @Nullable Long iterations;

    @Option(names = "--warm-up", paramLabel = "SECONDS", description = "How long to run before measuring (default: 2).")
    private int warmUpSeconds = 2;

    @Option(
            names = "--device",
            paramLabel = "NAME",
            description = "Use this device only (default: the address decides).")
    private @Nullable String deviceName;

    @Option(
            names = "--port",
            paramLabel = "N",
            description = "The server's port (default: 18515; with --local, a free one).")
    private @Nullable Integer port;

    @Option(
            names = "--idle",
            paramLabel = "STRATEGY",
            converter = IdleConverter.class,
            description = "How this side waits: spin, yield, back-off, block or spin-then-block (the default).")
    private IdleStrategy idle = IdleStrategy.SPIN_THEN_BLOCK;

    @Option(names = "--json", description = "Print one JSON object a line.")
    private boolean json;

    @Mixin
    HelpOption help;

    @Override
    public Integer call() throws IOException, InterruptedException {
        boolean serves = host == null && !local;
        int chosenPort = port != null ? port : local ? 0 : 18_515;
        Ranges.require(spec, "--port", chosenPort, serves || local ? 0 : 1, 65_535);
        Ranges.require(spec, "--size", size == null ? 1 : size, 1, TestParameters.MAX_SIZE);
        Ranges.require(spec, "--iters", iterations == null ? 1 : iterations, 1, Long.MAX_VALUE);
        Ranges.require(spec, "--warm-up", warmUpSeconds, 0, 3600);
        if (allSizes && size != null) {
            throw new ParameterException(spec.commandLine(), "Give --size or --all-sizes, not both.");
        }
        if (type == TestType.ATOMIC_LAT && (allSizes || (size != null && size != Long.BYTES))) {
            throw new ParameterException(spec.commandLine(), "Atomics are 8 bytes. Leave out the size.");
        }
        if (!type.runsOn(transport())) {
            throw new ParameterException(
                    spec.commandLine(),
                    "Cannot run " + type + " over " + transportName
                            + ": uc has only sends and writes, and ud only sends. Use --transport rc.");
        }
        try (Device device = deviceName == null ? null : Device.open(deviceName)) {
            if (serves) {
                serve(chosenPort, device);
            } else if (local) {
                List<String> arguments = List.of("perf", type.toString(), "--port=" + chosenPort, "--idle=" + idle);
                try (var peer = new PeerJvm(spec.root().userObject().getClass().getName(), arguments)) {
                    measure(host != null ? host : ownAddressOn(device), peer.port(), device);
                }
            } else {
                measure(Objects.requireNonNull(host), chosenPort, device);
            }
        }
        return 0;
    }

    private Transport transport() {
        int index = TestParameters.TRANSPORT_NAMES.indexOf(transportName.toLowerCase(Locale.ROOT));
        if (index < 0) {
            throw new ParameterException(
                    spec.commandLine(), "--transport must be rc, uc or ud, not " + transportName + ".");
        }
        return TestParameters.TRANSPORTS.get(index);
    }

    /** The loopback address does not reach an adapter, so this finds one of the device's own addresses. */
    private static String ownAddressOn(@Nullable Device device) throws IOException {
        if (device == null || device.provider() == Provider.EMBEDDED) {
            return "localhost";
        }
        for (int port = 1; port <= device.portCount(); port++) {
            List<InetAddress> addresses = device.port(port).addresses();
            if (device.port(port).state() == Port.State.ACTIVE && !addresses.isEmpty()) {
                return addresses.get(0).getHostAddress();
            }
        }
        device.port(1).checkUsable();
        throw new IOException(
                "No address of this host is on " + device + ". Give its network interface an IP address.");
    }

    private void serve(int wanted, @Nullable Device device) throws IOException, InterruptedException {
        var everywhere = new InetSocketAddress(wanted);
        try (Listener listener = device == null ? Listener.bind(everywhere) : Listener.bind(everywhere, device)) {
            PeerJvm.announce(listener.port());
            Duration timeout = Duration.ofSeconds(Long.MAX_VALUE);
            for (boolean more = true; more; timeout = TestConnection.TIMEOUT) {
                try (Connection request = listener.awaitRequest(timeout);
                        Session session = Session.accept(request, idle)) {
                    while (session.runServerBatch()) {
                        Thread.onSpinWait();
                    }
                    more = !session.parameters().isLast();
                    if (!PeerJvm.isPeer()) {
                        System.err.println("Served " + session.parameters().type() + ", "
                                + session.parameters().size() + " bytes, on " + request.device());
                    }
                }
            }
        }
    }

    private void measure(String server, int serverPort, @Nullable Device device)
            throws IOException, InterruptedException {
        var address = InetSocketAddress.createUnresolved(server, serverPort);
        RouteOptions anyDevice = RouteOptions.defaults().timeout(TestConnection.TIMEOUT);
        RouteOptions route = device == null ? anyDevice : anyDevice.device(device);
        List<Integer> sizes = sizes(address, route);
        var printer = new ResultPrinter(json);
        for (int i = 0; i < sizes.size(); i++) {
            var parameters = new TestParameters(type, transport(), sizes.get(i), i == sizes.size() - 1);
            try (Connection connection = Connection.resolve(address, route);
                    Session session = Session.connect(connection, parameters, idle)) {
                printer.print(Measurement.take(
                        session,
                        connection.device().name(),
                        i == 0 ? Duration.ofSeconds(warmUpSeconds) : LATER_WARM_UP,
                        iterations == null ? 0 : iterations,
                        (phase, done) -> printer.progress(parameters, phase, done)));
                session.finish();
            } finally {
                printer.show("");
            }
        }
    }

    private List<Integer> sizes(InetSocketAddress server, RouteOptions route) throws IOException, InterruptedException {
        int max = transport() == Transport.UNRELIABLE_DATAGRAM ? mtuTowards(server, route) : TestParameters.MAX_SIZE;
        if (size != null) {
            Ranges.require(spec, "--size over " + transportName, size, 1, max);
            return List.of(size.intValue());
        }
        int defaultSize = type == TestType.ATOMIC_LAT ? Long.BYTES : type.isLatency() ? 64 : Math.min(65_536, max);
        return allSizes ? ALL_SIZES.stream().filter(each -> each <= max).toList() : List.of(defaultSize);
    }

    private static int mtuTowards(InetSocketAddress server, RouteOptions route)
            throws IOException, InterruptedException {
        try (Connection probe = Connection.resolve(server, route)) {
            return probe.device().port(probe.devicePort()).activeMtu();
        }
    }

    static final class SizeConverter implements CommandLine.ITypeConverter<Long> {
        @Override
        public Long convert(String text) {
            Matcher parts = Pattern.compile("(\\d{1,12}) *(?:([KMG])I?)?B?").matcher(text.toUpperCase(Locale.ROOT));
            if (!parts.matches()) {
                throw new CommandLine.TypeConversionException("'" + text + "' is not a size such as 64, 4K or 1M");
            }
            double scale = parts.group(2) == null ? 1 : Math.pow(1024, "KMG".indexOf(parts.group(2)) + 1);
            return (long) (Long.parseLong(parts.group(1)) * scale);
        }
    }

    static final class IdleConverter implements CommandLine.ITypeConverter<IdleStrategy> {
        @Override
        public IdleStrategy convert(String text) {
            return Stream.of(IdleStrategy.values())
                    .filter(strategy -> strategy.name().equalsIgnoreCase(text.replace('-', '_')))
                    .findFirst()
                    .orElseThrow(() -> new CommandLine.TypeConversionException(
                            "expected spin, yield, back-off, block or spin-then-block"));
        }
    }
}
