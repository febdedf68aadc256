package io.verbena.benchmarks.calls;

import io.verbena.benchmarks.support.Jvm;
import io.verbena.benchmarks.support.JmhResults;
import io.verbena.benchmarks.support.Table;
import io.verbena.benchmarks.footprint.IdleCost;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.ToDoubleFunction;

/** The JMH tables: the cost of the binding, and of calls on the embedded device. */
public final class CallTables {
    /** Runs of the whole set, in turn on each JDK, since a shared machine's speed drifts. */
    private static final int PASSES = 5;

    private record Row(String label, Jvm jvm, String method, double target) {}

    private static final List<Row> BINDING_ROWS = List.of(
            new Row("an empty JNI call (J)", Jvm.JNI, "emptyJniCall", Double.NaN),
            new Row("the same work in C", Jvm.JNI, "inC", Double.NaN),
            new Row("two calls, JNI", Jvm.JNI, "twoCalls", 3.3),
            new Row("one fused call, JNI", Jvm.JNI, "fused", 2.6),
            new Row("per request in a list of 16, JNI", Jvm.JNI, "listOf16", 1.0),
            new Row("one fused call, FFM", Jvm.FFM, "fused", 1.6),
            new Row("two calls, FFM", Jvm.FFM, "twoCalls", Double.NaN),
            new Row("one fused call, inline, JNI", Jvm.JNI, "fusedInline", Double.NaN),
            new Row("the one-shot forms, JNI", Jvm.JNI, "oneShot", Double.NaN));

    private CallTables() {}

    /** Measures the cost of the binding. */
    public static String binding() throws IOException, InterruptedException {
        var stubDriver = Map.of(
                "LD_LIBRARY_PATH",
                Path.of("tests/build/stub-driver").toAbsolutePath().toString());
        List<JmhResults> jni = new ArrayList<>();
        List<JmhResults> ffm = new ArrayList<>();
        for (int pass = 0; pass < PASSES; pass++) {
            jni.add(JmhResults.run(Jvm.JNI, "BindingBenchmark", stubDriver));
            ffm.add(JmhResults.run(Jvm.FFM, "BindingBenchmark.(emptyJniCall|twoCalls|fused)$", stubDriver));
        }
        var table = new Table("stub driver", "ns", "in J", "target", "bytes allocated");
        for (Row row : BINDING_ROWS) {
            List<JmhResults> runs = row.jvm().equals(Jvm.JNI) ? jni : ffm;
            double ratio = median(runs, run -> run.nanos(row.method()) / run.nanos("emptyJniCall"));
            table.row(
                    row.label(),
                    Table.cell("%.1f", median(runs, run -> run.nanos(row.method()))),
                    Table.judged("%.2f", ratio, Double.isNaN(row.target()) || ratio <= row.target()),
                    Table.cell("%.1f", row.target()),
                    Table.cell("%.0f", median(runs, run -> run.bytes(row.method()))));
        }
        return table.toString();
    }

    private static double median(List<JmhResults> runs, ToDoubleFunction<JmhResults> figure) {
        return Table.median(runs.stream().mapToDouble(figure));
    }

    /** Measures calls on the embedded device. */
    public static String embedded() throws IOException, InterruptedException {
        JmhResults calls = JmhResults.run(Jvm.JNI, "EmbeddedBenchmark", Map.of());
        var sharing = new Table(
                "embedded device, one thread, JNI",
                "ns",
                "bytes allocated",
                "beside 1,000 idle connections",
                "times (target 2)");
        var labels = List.of(
                "a 64 B message through stateful calls",
                "the same through the one-shot forms",
                "a poll that finds nothing");
        var methods = List.of("stateful", "oneShot", "emptyPoll");
        for (int i = 0; i < methods.size(); i++) {
            double alone = calls.nanos(methods.get(i) + " 0");
            double crowded = calls.nanos(methods.get(i) + " 1000");
            sharing.row(
                    labels.get(i),
                    Table.cell("%.0f", alone),
                    Table.cell("%.0f", calls.bytes(methods.get(i) + " 0")),
                    Table.cell("%.0f", crowded),
                    Table.judged("%.2f", crowded / alone, crowded <= 2 * alone));
        }

        JmhResults kinds = JmhResults.run(Jvm.JNI, "TransportBenchmark", Map.of());
        var transports = new Table("embedded device, one thread, JNI", "ns", "bytes allocated");
        for (var work : TransportBenchmark.Work.values()) {
            transports.row(
                    work.label,
                    Table.cell("%.0f", kinds.nanos("once " + work)),
                    Table.cell("%.0f", kinds.bytes("once " + work)));
        }

        double idle = IdleCost.measure("verbs");
        return sharing + "\n" + transports
                + "\nA JVM that holds both ends of an idle connection, and waits on one, uses "
                + Table.judged("%.2f%%", 100 * idle, idle < 0.01) + " of a core (target: under 1%).\n";
    }
}
