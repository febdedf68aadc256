package io.verbena.benchmarks.ipc;

import io.verbena.benchmarks.support.Chart;
import io.verbena.benchmarks.support.Jvm;
import io.verbena.benchmarks.support.Table;
import io.verbena.benchmarks.ipc.Workload.Kind;
import java.io.IOException;
import java.util.Collections;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Races two JVMs on the embedded device against the other ways to talk on one host. */
public final class IpcTables {
    /** Each launch is a new pair of JVMs, with new compiled code and new memory. */
    private static final int LAUNCHES = 3;

    private static final int ROUNDS = 11;
    private static final int CHART_ROUNDS = 10;
    private static final int MOST_TAIL_IN_MEDIANS = 3;

    /**
     * Our entrant, then its peers. For a rate the target is a multiple of the first peer, and otherwise of the floor.
     */
    private record Contest(String title, int size, double target, List<Kind> field) {
        List<Workload> workloads() {
            return field.stream().map(kind -> new Workload(kind, size)).toList();
        }
    }

    private static final List<Kind> MESSAGING = List.of(
            Kind.SEND,
            Kind.UCX_SEND,
            Kind.AERON,
            Kind.UNIX_SPINNING,
            Kind.TCP_SPINNING,
            Kind.UNIX_BLOCKING,
            Kind.TCP_BLOCKING);

    private static final List<Contest> CONTESTS = List.of(
            new Contest("64 B send", 64, 1.7, MESSAGING),
            new Contest("8 B write", 8, 1.3, List.of(Kind.WRITE, Kind.UCX_WRITE)),
            new Contest("8 B messages, million/s", 8, 1.5, List.of(Kind.SEND_STREAM, Kind.UCX_SEND_STREAM)),
            new Contest(
                    "1 MiB writes, GB/s",
                    Workload.MEBIBYTE,
                    0.85,
                    List.of(Kind.WRITE_STREAM, Kind.MEMCPY, Kind.UCX_WRITE_STREAM)),
            new Contest(
                    "1 MiB reads, GB/s",
                    Workload.MEBIBYTE,
                    0.85,
                    List.of(Kind.READ_STREAM, Kind.MEMCPY, Kind.UCX_READ_STREAM)));

    private IpcTables() {}

    /** Measures latency and throughput. */
    public static String tables() throws IOException, InterruptedException {
        List<Workload> everyone = CONTESTS.stream()
                .flatMap(contest -> contest.workloads().stream())
                .distinct()
                .toList();
        // This Aeron does not run on JDK 25, and the sockets gain nothing there.
        List<Workload> onFfm = everyone.stream()
                .filter(workload -> workload.kind().perfTest != null
                        || (workload.size() <= 64 && workload.kind().isUcx()))
                .toList();
        var samples = new Samples();
        for (int launch = 0; launch < LAUNCHES; launch++) {
            samples.measure(Jvm.JNI, ROUNDS, everyone);
            samples.measure(Jvm.FFM, ROUNDS, onFfm);
        }
        return samples.byPlacement().stream().map(IpcTables::tablesOf).collect(Collectors.joining("\n"));
    }

    private static String tablesOf(Samples samples) {
        var latency = new Table("round trip, ns", "slices", "best", "median", "99th percentile", "floors", "target");
        var rate = new Table("rate", "slices", "best", "median", "times the next", "target");
        for (Contest contest : CONTESTS) {
            List<Workload> workloads = contest.workloads();
            boolean isRate = workloads.get(0).kind().isRate();
            for (Workload workload : workloads) {
                boolean ours = workload.kind().perfTest != null;
                for (Jvm jvm : ours ? List.of(Jvm.JNI, Jvm.FFM) : List.of(Jvm.JNI)) {
                    String label = contest.title() + ": "
                            + (ours ? "**Verbena, " + jvm.dataPath() + "**" : workload.kind().label);
                    Samples own = ours ? samples.of(workload).on(jvm) : samples.of(workload);
                    double target = ours ? contest.target() : Double.NaN;
                    if (isRate) {
                        rateRow(rate, label, own, contest.size(), samples.of(workloads.get(1)), target);
                    } else {
                        Stream<Workload> rivals =
                                workloads.stream().skip(1).filter(any -> workload.kind() == Kind.SEND);
                        double toBeat = rivals.mapToDouble(
                                        rival -> samples.of(rival).median(Sample::value))
                                .filter(Double::isFinite)
                                .min()
                                .orElse(Double.NaN);
                        latencyRow(latency, label, own, target, toBeat);
                    }
                }
            }
        }
        return "### With a floor of " + Table.cell("%.0f", Table.median(samples.cacheLineTimes())) + " ns\n\n" + latency + "\n"
                + rate;
    }

    /** {@code toBeat} is the best peer's median for our sends, whose median and tail have targets too; or NaN. */
    private static void latencyRow(Table table, String label, Samples own, double target, double toBeat) {
        double cacheLineTimes = own.median(sample -> sample.value() / sample.cacheLineNanos());
        double median = own.median(Sample::value);
        double p99 = own.median(Sample::p99);
        table.row(
                label,
                "" + own.all().size(),
                Table.cell("%,.0f", own.each(Sample::value).min().orElse(Double.NaN)),
                Table.judged("%,.0f", median, Double.isNaN(toBeat) || median < toBeat),
                Table.judged("%,.0f", p99, Double.isNaN(toBeat) || p99 <= MOST_TAIL_IN_MEDIANS * median),
                Table.judged("%.2f", cacheLineTimes, Double.isNaN(target) || cacheLineTimes <= target),
                Table.cell("%.1f", target));
    }

    private static void rateRow(Table table, String label, Samples own, int size, Samples yardstick, double target) {
        double scale = size == Workload.MEBIBYTE ? size / 1e9 : 1e-6;
        double times = Double.isNaN(target) ? Double.NaN : own.median(Sample::value) / yardstick.median(Sample::value);
        table.row(
                label,
                "" + own.all().size(),
                Table.cell("%.1f", scale * own.each(Sample::value).max().orElse(Double.NaN)),
                Table.cell("%.1f", scale * own.median(Sample::value)),
                Table.judged("%.2f", times, times >= target),
                Table.cell("%.2f", target));
    }

    /** Draws the placement that the most slices fell in. */
    public static String chart() throws IOException, InterruptedException {
        List<Kind> lines = MESSAGING.stream()
                .filter(kind -> kind != Kind.UNIX_BLOCKING)
                .toList();
        var samples = new Samples();
        samples.measure(
                Jvm.JNI,
                CHART_ROUNDS,
                Workload.CHART_SIZES.stream()
                        .flatMap(size -> lines.stream().map(line -> new Workload(line, size)))
                        .toList());
        Samples commonest = Collections.max(
                samples.byPlacement(),
                Comparator.comparingInt(group -> group.all().size()));
        Map<String, double[]> series = new LinkedHashMap<>();
        for (Kind line : lines) {
            series.put(
                    line.label,
                    Workload.CHART_SIZES.stream()
                            .mapToDouble(size ->
                                    commonest.of(new Workload(line, size)).median(Sample::value))
                            .toArray());
        }
        return new Chart("Median", Workload.CHART_SIZES, series, Table.median(commonest.cacheLineTimes())).toSvg();
    }
}
