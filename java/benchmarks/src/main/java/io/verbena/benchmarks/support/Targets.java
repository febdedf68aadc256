package io.verbena.benchmarks.support;

/**
 * Compares figures with the project's own performance targets. The result is for developers, so {@code ./dev bench}
 * prints it but never publishes it. A figure of NaN was not measured, and is skipped.
 */
public final class Targets {
    private final Table table = new Table("checked against its target", "figure", "target", "result");
    private boolean isEmpty = true;

    /** Records a figure that should not exceed {@code max}. */
    public void atMost(String name, double figure, double max) {
        add(name, figure, Table.cell("at most %.2f", max), figure <= max);
    }

    /** Records a figure that should reach {@code min}. */
    public void atLeast(String name, double figure, double min) {
        add(name, figure, Table.cell("at least %.2f", min), figure >= min);
    }

    private void add(String name, double figure, String target, boolean isMet) {
        if (!Double.isNaN(figure)) {
            table.row(name, Table.cell("%.2f", figure), target, isMet ? "met" : "**missed**");
            isEmpty = false;
        }
    }

    /** Returns a Markdown table after a blank line, or nothing if no figure was recorded. */
    @Override
    public String toString() {
        return isEmpty ? "" : "\n" + table;
    }
}
