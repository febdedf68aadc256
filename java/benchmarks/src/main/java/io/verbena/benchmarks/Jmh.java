package io.verbena.benchmarks;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** The scores of one JMH run, by method and parameter values, as in {@code stateful 1000}. */
record Jmh(Map<String, Double> scores) {
    static final String ALLOCATION = ":gc.alloc.rate.norm";
    private static final int SCORE_COLUMN = 4;
    private static final int FIRST_PARAMETER_COLUMN = 7;

    /** A command that leaves its results in {@code csv}. */
    static ProcessBuilder command(Jvm jvm, String csv, String options) {
        return jvm.command(
                "org.openjdk.jmh.Main", List.of((options + " -foe true -rf csv -rff " + csv).split(" ", -1)));
    }

    static Jmh run(Jvm jvm, String options, Map<String, String> environment) throws IOException, InterruptedException {
        Path csv = Files.createTempFile("verbena-jmh", ".csv");
        ProcessBuilder command =
                command(jvm, csv.toString(), options + " -prof gc").redirectErrorStream(true);
        // In a virtual machine, first touching the heap costs the forms that allocate more than their work does.
        command.command().addAll(List.of("-jvmArgsAppend", "-Xms256m -Xmx256m -XX:+AlwaysPreTouch"));
        command.environment().putAll(environment);
        try {
            Commands.output(command);
            return read(csv);
        } finally {
            Files.delete(csv);
        }
    }

    static Jmh read(Path csv) throws IOException {
        Map<String, Double> scores = new HashMap<>();
        for (String line : Files.readAllLines(csv).stream().skip(1).toList()) {
            List<String> cells = List.of(line.replace("\"", "").split(",", -1));
            String name = cells.get(0).replaceFirst(".*Benchmark\\.", "");
            String parameters = String.join(" ", cells.subList(FIRST_PARAMETER_COLUMN, cells.size()));
            scores.put(
                    name.replaceFirst("(:.*)?$", " " + parameters + "$1")
                            .replace(" :", ":")
                            .strip(),
                    Double.parseDouble(cells.get(SCORE_COLUMN)));
        }
        return new Jmh(scores);
    }

    double nanos(String name) {
        return Objects.requireNonNull(scores.get(name), () -> name + " is not among " + scores.keySet());
    }

    /** The score whose name ends so. */
    double nanosEnding(String end) {
        return nanos(scores.keySet().stream()
                .filter(name -> name.endsWith(end))
                .findAny()
                .orElse(end));
    }

    /** Bytes allocated in each operation. JMH's own few show as a fraction. */
    double bytes(String name) {
        return nanos(name + ALLOCATION);
    }
}
