package io.verbena.cli.perf;

import io.verbena.Verbena;
import io.verbena.cli.support.Json;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;

/** Shows measurements as a table or as JSON lines, and progress on a terminal. */
final class ResultPrinter {
    private static final String LATENCY_ROW = "%10s %12s %11s %11s %11s %11s %11s%n";
    private static final String BANDWIDTH_ROW = "%10s %12s %14s %14s%n";
    private static final String ERASE_LINE = "\r\033[K";

    private final boolean json;
    private final boolean showsProgress = errorsGoToATerminal();
    private String shown = "";
    private boolean hasHeading;

    ResultPrinter(boolean json) {
        this.json = json;
    }

    /** Progress goes to standard error, and {@code System.console()} covers only standard input and output. */
    private static boolean errorsGoToATerminal() {
        try {
            return Files.readSymbolicLink(Path.of("/proc/self/fd/2")).toString().matches("/dev/(pts/|tty).*");
        } catch (IOException noProcFileSystem) {
            return false;
        }
    }

    void progress(TestParameters parameters, String phase, double done) {
        if (showsProgress) {
            show(parameters.type() + ", " + parameters.size() + " bytes: " + phase + " " + (int) (done * 100) + "%");
        }
    }

    /** Replaces the progress line; an empty string erases it. */
    void show(String line) {
        if (!line.equals(shown)) {
            System.err.print(ERASE_LINE + line);
            shown = line;
        }
    }

    void print(Measurement result) throws IOException {
        show("");
        System.out.print(json ? jsonLine(result) : (hasHeading ? "" : heading(result)) + row(result));
        hasHeading = true;
    }

    private static String heading(Measurement result) throws IOException {
        TestType type = result.parameters().type();
        String title = type + " on " + result.device() + ", over "
                + result.parameters().transportName() + ", through " + Verbena.dataPath();
        return type.isLatency()
                ? title + "; whole round trips in nanoseconds\n"
                        + LATENCY_ROW.formatted("bytes", "iterations", "min", "median", "99%", "99.9%", "max")
                : title + "\n" + BANDWIDTH_ROW.formatted("bytes", "messages", "MB/s", "messages/s");
    }

    private static String row(Measurement result) {
        String size = grouped(result.parameters().size());
        String iterations = grouped(result.iterations());
        return result.parameters().type().isLatency()
                ? LATENCY_ROW.formatted(
                        size,
                        iterations,
                        grouped(result.percentile(0)),
                        grouped(result.percentile(50)),
                        grouped(result.percentile(99)),
                        grouped(result.percentile(99.9)),
                        grouped(result.percentile(100)))
                : BANDWIDTH_ROW.formatted(
                        size,
                        iterations,
                        String.format(Locale.ROOT, "%,.2f", result.bytesPerSecond() / 1e6),
                        grouped(Math.round(result.messagesPerSecond())));
    }

    private static String grouped(long number) {
        return String.format(Locale.ROOT, "%,d", number);
    }

    private static String jsonLine(Measurement result) {

        String figures = result.parameters().type().isLatency()
                ? String.format(
                        Locale.ROOT,
                        "\"rtt_min_ns\":%d,\"rtt_p50_ns\":%d,\"rtt_p99_ns\":%d,\"rtt_p999_ns\":%d,\"rtt_max_ns\":%d",
                        result.percentile(0),
                        result.percentile(50),
                        result.percentile(99),
                        result.percentile(99.9),
                        result.percentile(100))
                : String.format(
                        Locale.ROOT,
                        "\"bytes_per_second\":%.0f,\"messages_per_second\":%.1f",
                        result.bytesPerSecond(),
                        result.messagesPerSecond());
        return String.format(
                Locale.ROOT,
                "{\"test\":\"%s\",\"size\":%d,\"device\":%s,\"iterations\":%d,\"transport\":\"%s\",%s}%n",
                result.parameters().type(),
                result.parameters().size(),
                Json.quote(result.device()),
                result.iterations(),
                result.parameters().transportName(),
                figures);
    }
}
