package io.verbena.benchmarks.ipc;

import io.verbena.benchmarks.support.Jvm;
import io.verbena.benchmarks.footprint.ConnectionScaling;
import io.verbena.benchmarks.support.Commands;
import io.verbena.benchmarks.support.Table;
import io.verbena.benchmarks.ipc.Workload.Kind;
import java.io.IOException;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Endpoints beside raw verbs and UCX, and the memory that their connections take. */
public final class EndpointTables {
    private static final int LAUNCHES = 3;
    private static final int ROUNDS = 15;
    private static final double MOST_KIBIBYTES_EACH = 64;

    /** The ratio is to the yardstick's figure. A target of NaN is none. */
    private record Row(Workload workload, Workload yardstick, double target) {}

    private static final Workload RAW = new Workload(Kind.SEND, 64);
    private static final Workload UCX = new Workload(Kind.UCX_TAG, 64);
    private static final Workload RAW_STREAM = new Workload(Kind.SEND_STREAM, Workload.MEBIBYTE);
    private static final List<Row> ROWS = List.of(
            new Row(new Workload(Kind.ENDPOINT, 64), RAW, 1.3),
            new Row(new Workload(Kind.ENDPOINT_BLOCKING, 64), RAW, Double.NaN),
            new Row(new Workload(Kind.TAGGED, 64), UCX, 1),
            new Row(new Workload(Kind.ENDPOINT_STREAM, Workload.MEBIBYTE), RAW_STREAM, 0.8));

    private EndpointTables() {}

    /** Measures speed and memory. */
    public static String tables() throws IOException, InterruptedException {
        var samples = new Samples();
        for (int launch = 0; launch < LAUNCHES; launch++) {
            samples.measure(
                    Jvm.JNI,
                    ROUNDS,
                    ROWS.stream()
                            .flatMap(row -> Stream.of(row.yardstick(), row.workload()))
                            .distinct()
                            .toList());
        }
        return samples.byPlacement().stream().map(EndpointTables::speed).collect(Collectors.joining("\n")) + "\n"
                + memory();
    }

    private static String speed(Samples samples) {
        var table = new Table(
                Table.cell("embedded device, with a floor of %.0f ns", Table.median(samples.cacheLineTimes())),
                "slices",
                "median",
                "beside",
                "its median",
                "ratio",
                "target");
        for (Row row : ROWS) {
            boolean isRate = row.workload().kind().isRate();
            double scale = isRate ? row.workload().size() / 1e9 : 1;
            double ours = scale * samples.of(row.workload()).median(Sample::value);
            double theirs = scale * samples.of(row.yardstick()).median(Sample::value);
            boolean isMet = Double.isNaN(row.target())
                    || (isRate ? ours / theirs >= row.target() : ours / theirs <= row.target());
            String format = isRate ? "%.1f" : "%,.0f";
            table.row(
                    (isRate ? "1 MiB messages, GB/s: " : "64 B round trip, ns: ")
                            + row.workload().kind().label,
                    "" + samples.of(row.workload()).all().size(),
                    Table.cell(format, ours),
                    row.yardstick().equals(UCX) ? UCX.kind().label : "raw verbs",
                    Table.cell(format, theirs),
                    Table.judged("%.2f", ours / theirs, isMet),
                    Table.cell("%.1f", row.target()));
        }
        return table.toString();
    }

    private static String memory() throws IOException, InterruptedException {
        var table = new Table(
                "a server's memory, embedded device",
                "connections",
                "registered, KiB",
                "each",
                "resident, KiB",
                "each (target 64)");
        for (String size : List.of("64", "2048")) {
            ProcessBuilder command = Jvm.JNI.command(ConnectionScaling.class.getName(), List.of(size));
            // A heap that is all resident from the start, so that its growth is not taken for the connections'.
            command.command().addAll(1, List.of("-Xms64m", "-Xmx64m", "-XX:+AlwaysPreTouch"));
            List<long[]> lines = Commands.output(command)
                    .lines()
                    .map(line -> Stream.of(line.split(" ", -1))
                            .mapToLong(Long::parseLong)
                            .toArray())
                    .toList();
            for (long[] line : lines.subList(1, lines.size())) {
                double count = line[0] == 0 ? Double.NaN : line[0];
                double registered = (line[1] - lines.get(0)[1]) / 1024.0;
                double resident = (line[2] - lines.get(0)[2]) / 1024.0;
                table.row(
                        size + " B messages",
                        line[0] == 0 ? "all closed" : Table.cell("%,.0f", count),
                        Table.cell("%,.0f", registered),
                        Table.judged("%.0f", registered / count, registered / count <= MOST_KIBIBYTES_EACH),
                        Table.cell("%,.0f", resident),
                        Table.judged("%.0f", resident / count, resident / count <= MOST_KIBIBYTES_EACH));
            }
        }
        return table.toString();
    }
}
