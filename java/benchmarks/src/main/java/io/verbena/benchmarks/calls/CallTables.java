package io.verbena.benchmarks.calls;

import io.verbena.benchmarks.footprint.IdleCost;
import io.verbena.benchmarks.support.JmhResults;
import io.verbena.benchmarks.support.Jvm;
import io.verbena.benchmarks.support.Table;
import io.verbena.benchmarks.support.Targets;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.ToDoubleFunction;

/** The JMH tables: the cost of the binding, and of calls on the embedded device. */
public final class CallTables {
    /** How often the binding benchmark runs. The two JDKs alternate, since a shared machine's speed drifts. */
    private static final int PASSES = 5;

    private static final String EMPTY_JNI_CALL = "emptyJniCall";

    /** The methods of {@link BindingBenchmark} that also run through FFM. */
    private static final List<String> FFM_METHODS = List.of("twoCalls", "fused");

    /** A row of a table, and the JMH method that it shows. */
    private record Row(String label, String method) {}

    private static final List<Row> BINDING_ROWS = List.of(
            new Row("post and poll in C", "inC"),
            new Row("an empty JNI call, for scale", EMPTY_JNI_CALL),
            new Row("post and poll as two stateful calls", "twoCalls"),
            new Row("post and poll as one call (`executeAndPoll`)", "fused"),
            new Row("the same with inline data", "fusedInline"),
            new Row("each request in a list of 16", "listOf16"),
            new Row("post and poll as one-shot calls", "oneShot"));

    private static final List<Row> EMBEDDED_ROWS = List.of(
            new Row("a 64 B message through stateful calls", "stateful"),
            new Row("a 64 B message through one-shot calls", "oneShot"),
            new Row("a poll that finds nothing", "emptyPoll"));

    private CallTables() {}

    /** Measures the cost of the binding, over the stub driver. */
    public static String binding(Targets targets) throws IOException, InterruptedException {
        var stubDriver = Map.of(
                "LD_LIBRARY_PATH",
                Path.of("tests/build/stub-driver").toAbsolutePath().toString());
        String ffmPattern = "BindingBenchmark.(" + EMPTY_JNI_CALL + "|" + String.join("|", FFM_METHODS) + ")$";
        List<JmhResults> jni = new ArrayList<>();
        List<JmhResults> ffm = new ArrayList<>();
        for (int pass = 0; pass < PASSES; pass++) {
            jni.add(JmhResults.run(Jvm.JNI, "BindingBenchmark", stubDriver));
            ffm.add(JmhResults.run(Jvm.FFM, ffmPattern, stubDriver));
        }
        targets.atMost("two calls through JNI, in empty JNI calls", inEmptyJniCalls(jni, "twoCalls"), 3.3);
        targets.atMost("one call through JNI, in empty JNI calls", inEmptyJniCalls(jni, "fused"), 2.6);
        targets.atMost("each request in a list of 16, in empty JNI calls", inEmptyJniCalls(jni, "listOf16"), 1.0);
        targets.atMost("one call through FFM, in empty JNI calls", inEmptyJniCalls(ffm, "fused"), 1.6);

        var table = new Table("stub driver", "ns", "ns through FFM", "bytes allocated");
        for (Row row : BINDING_ROWS) {
            String method = row.method();
            table.row(
                    row.label(),
                    Table.cell("%.1f", median(jni, run -> run.nanos(method))),
                    FFM_METHODS.contains(method) ? Table.cell("%.1f", median(ffm, run -> run.nanos(method))) : "",
                    Table.cell("%.0f", median(jni, run -> run.bytes(method))));
        }
        return table.toString();
    }

    /** Takes the ratio within each run, so that a change in the machine's speed between runs cancels out. */
    private static double inEmptyJniCalls(List<JmhResults> runs, String method) {
        return median(runs, run -> run.nanos(method) / run.nanos(EMPTY_JNI_CALL));
    }

    private static double median(List<JmhResults> runs, ToDoubleFunction<JmhResults> figure) {
        return Table.median(runs.stream().mapToDouble(figure));
    }

    /** Measures calls on the embedded device, and the cost of an idle connection. */
    public static String embedded(Targets targets) throws IOException, InterruptedException {
        var table = new Table("embedded device, JNI", "ns", "ns with 1,000 idle connections", "bytes allocated");
        JmhResults calls = JmhResults.run(Jvm.JNI, "EmbeddedBenchmark", Map.of());
        for (Row row : EMBEDDED_ROWS) {
            double alone = calls.nanos(row.method() + " 0");
            double withIdle = calls.nanos(row.method() + " 1000");
            table.row(
                    row.label(),
                    Table.cell("%.0f", alone),
                    Table.cell("%.0f", withIdle),
                    Table.cell("%.0f", calls.bytes(row.method() + " 0")));
            targets.atMost(row.label() + ": slowdown with 1,000 idle connections", withIdle / alone, 2);
        }

        JmhResults transports = JmhResults.run(Jvm.JNI, "TransportBenchmark", Map.of());
        for (var work : TransportBenchmark.Work.values()) {
            table.row(
                    work.label,
                    Table.cell("%.0f", transports.nanos("once " + work)),
                    "",
                    Table.cell("%.0f", transports.bytes("once " + work)));
        }

        double idlePercent = 100 * IdleCost.measure("verbs");
        targets.atMost("an idle connection, in percent of a core", idlePercent, 1);
        return table + "\nA JVM that holds both ends of an idle connection, and waits on one of them, uses "
                + Table.cell("%.2f%%", idlePercent) + " of a core.\n";
    }
}
