package io.verbena.benchmarks.support;

import java.util.Locale;
import java.util.stream.DoubleStream;
import java.util.stream.Stream;

/** A Markdown table whose first column is text and whose others are figures. */
public final class Table {
    private final StringBuilder text = new StringBuilder();

    /** Starts a table with these column headings. */
    public Table(String... headings) {
        row(headings);
        text.append("| --- |").append(" ---: |".repeat(headings.length - 1)).append('\n');
    }

    /** Appends a row that has a label and then figures. */
    public Table row(String label, Stream<String> figures) {
        return row(Stream.concat(Stream.of(label), figures).toArray(String[]::new));
    }

    /** Appends a row. */
    public Table row(String... cells) {
        text.append("| ").append(String.join(" | ", cells)).append(" |\n");
        return this;
    }

    /** Formats a figure regardless of the locale. NaN means that it was not measured, and gives an empty cell. */
    public static String cell(String format, double value) {
        return Double.isNaN(value) ? "" : String.format(Locale.ROOT, format, value);
    }

    /** Returns the median of the values that are not NaN, or NaN if there are none. */
    public static double median(DoubleStream values) {
        double[] sorted = values.filter(value -> !Double.isNaN(value)).sorted().toArray();
        return sorted.length == 0 ? Double.NaN : (sorted[(sorted.length - 1) / 2] + sorted[sorted.length / 2]) / 2;
    }

    @Override
    public String toString() {
        return text.toString();
    }
}
