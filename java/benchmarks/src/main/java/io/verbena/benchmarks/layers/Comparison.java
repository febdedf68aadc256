package io.verbena.benchmarks.layers;

import io.verbena.benchmarks.support.JmhResults;
import io.verbena.benchmarks.support.Chart;
import io.verbena.benchmarks.support.Jvm;
import io.verbena.benchmarks.support.Table;
import io.verbena.Device;
import io.verbena.plain.CpuProfiler;
import java.io.IOException;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** The shipped jar's entry point, and the tables and chart of {@link ComparisonBenchmark}. */
public final class Comparison {
    private static final List<Integer> SIZES = List.of(8, 64, 4096, 65_536, 1 << 20);
    private static final int SMALL = 64;
    private static final int BULK = 65_536;
    private static final String USAGE = """
        Usage: java -jar verbena-benchmarks.jar peer [PORT]                 on one host
               java -jar verbena-benchmarks.jar HOST [DEVICE|any] [PORT]    on the other; about 7 minutes
               java -jar verbena-benchmarks.jar jmh OPTIONS                 JMH itself
        HOST is the peer's address on the RDMA interface.
        """;

    private final List<MessageChannel.Kind> kinds;
    private final String connectionParameters;
    private final Map<String, Double> scores = new HashMap<>();

    private Comparison(List<MessageChannel.Kind> kinds, String device, String host, int port)
            throws IOException, InterruptedException {
        this.kinds = kinds;
        connectionParameters = device + " " + host + " " + port;
        String common = " -prof " + CpuProfiler.class.getName() + " -p device=" + device + " -p host=" + host
                + " -p port=" + port + " -p carrier="
                + kinds.stream().map(MessageChannel.Kind::name).collect(Collectors.joining(","));
        String otherSizes = SIZES.stream()
                .filter(size -> size != SMALL)
                .map(String::valueOf)
                .collect(Collectors.joining(","));
        for (String run : List.of(
                "roundTrip -f 3 -p size=" + SMALL, "stream -f 3 -p size=" + BULK, "roundTrip -p size=" + otherSizes)) {
            scores.putAll(JmhResults.run(Jvm.JNI, "ComparisonBenchmark." + run + common, Map.of())
                    .scores());
        }
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        if (args.length == 0 || args[0].startsWith("-")) {
            System.err.print(USAGE);
            System.exit(2);
        }
        String[] rest = Arrays.copyOfRange(args, 1, args.length);
        switch (args[0]) {
            case "peer" -> ComparisonPeer.main(rest);
            case "jmh" -> org.openjdk.jmh.Main.main(rest);
            default -> {
                String device = rest.length > 0 ? rest[0] : "any";
                int port = rest.length > 1 ? Integer.parseInt(rest[1]) : ComparisonPeer.PORT;
                List<MessageChannel.Kind> kinds = Stream.of(MessageChannel.Kind.values())
                        .filter(kind -> !kind.isUnix())
                        .toList();
                System.out.print(
                        new Comparison(kinds, device, args[0], port).tables("to " + args[0] + ", device " + device));
            }
        }
    }

    /** Runs the whole comparison on the embedded device. */
    public static Comparison onThisHost() throws IOException, InterruptedException {
        return new Comparison(List.of(MessageChannel.Kind.values()), Device.EMBEDDED, "127.0.0.1", 0);
    }

    private double score(String method, MessageChannel.Kind kind, int size, String suffix) {
        return new JmhResults(scores).nanos(method + " " + kind + " " + connectionParameters + " " + size + suffix);
    }

    private double roundTrip(MessageChannel.Kind kind, int size) {
        return score("roundTrip", kind, size, "");
    }

    private double bulkRate(MessageChannel.Kind kind) {
        return BULK / score("stream", kind, BULK, "");
    }

    /** Returns the results as Markdown. */
    public String tables(String where) {
        var trips = new Table(Stream.concat(
                        Stream.of("mean round trip in microseconds, " + where),
                        SIZES.stream().map(Chart::bytes))
                .toArray(String[]::new));
        var costs = new Table(
                where, "64 B round trip: CPU, microseconds", "bytes allocated", "64 KiB stream: GB/s", "CPU, ms a GB");
        for (MessageChannel.Kind kind : kinds) {
            Stream<String> times = SIZES.stream().map(size -> micros(roundTrip(kind, size)));
            trips.row(Stream.concat(Stream.of(kind.label), times).toArray(String[]::new));
            costs.row(
                    kind.label,
                    micros(score("roundTrip", kind, SMALL, ":cpu")),
                    Table.cell("%.0f", score("roundTrip", kind, SMALL, JmhResults.ALLOCATION)),
                    Table.cell("%.1f", bulkRate(kind)),
                    Table.cell("%.0f", score("stream", kind, BULK, ":cpu") / BULK * 1000));
        }
        return trips + "\n" + costs;
    }

    private static String micros(double nanos) {
        return Table.cell(nanos < 10_000 ? "%.2f" : "%,.0f", nanos / 1000);
    }

    /** Compares Verbena's sockets with their targets. */
    public String targets() {
        var table = new Table("Verbena's sockets beside TCP's, embedded device", "times faster", "target");
        judge(
                table,
                "64 B round trip, blocking",
                roundTrip(MessageChannel.Kind.TCP_SOCKET, SMALL) / roundTrip(MessageChannel.Kind.RDMA_SOCKET, SMALL),
                10);
        judge(
                table,
                "64 B round trip, spinning",
                roundTrip(MessageChannel.Kind.TCP_SPINNING, SMALL) / roundTrip(MessageChannel.Kind.RDMA_SPINNING, SMALL),
                8);
        judge(table, "64 KiB stream, blocking", bulkRate(MessageChannel.Kind.RDMA_SOCKET) / bulkRate(MessageChannel.Kind.TCP_SOCKET), 2);
        judge(
                table,
                "64 KiB stream, spinning",
                bulkRate(MessageChannel.Kind.RDMA_SPINNING) / bulkRate(MessageChannel.Kind.TCP_SPINNING),
                2);
        return table.toString();
    }

    private static void judge(Table table, String name, double ratio, int target) {
        table.row(name, Table.judged("%.1f", ratio, ratio >= target), "" + target);
    }

    /** Returns the round trips as an SVG chart. */
    public String chart() {
        Map<String, double[]> series = new LinkedHashMap<>();
        for (String name : List.of("RDMA_SOCKET", "STATEFUL", "ONE_SHOT", "ENDPOINTS", "TCP_SOCKET", "UNIX_BLOCKING")) {
            MessageChannel.Kind kind = MessageChannel.Kind.valueOf(name);
            series.put(
                    kind.label,
                    SIZES.stream().mapToDouble(size -> roundTrip(kind, size)).toArray());
        }
        return new Chart("Mean in JMH", SIZES, series, Double.NaN).toSvg();
    }
}
