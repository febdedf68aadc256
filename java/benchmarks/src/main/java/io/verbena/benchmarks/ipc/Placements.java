package io.verbena.benchmarks.ipc;

import io.verbena.benchmarks.support.Table;
import java.util.List;
import java.util.function.ToDoubleFunction;
import java.util.stream.Collectors;

/** Samples in one group for each placement of the two cores, the nearer placement first. */
record Placements(List<Samples> groups) {
    /** Formats one figure for each placement, as in "311 / 681". A dash stands for one that has no samples. */
    String cell(String format, ToDoubleFunction<Samples> figure) {
        List<String> figures = groups.stream()
                .map(samples -> Table.cell(format, figure.applyAsDouble(samples)))
                .toList();
        return figures.stream().allMatch(String::isEmpty)
                ? ""
                : figures.stream().map(text -> text.isEmpty() ? "-" : text).collect(Collectors.joining(" / "));
    }

    /** Formats the round trip of one cache line, which identifies each placement. */
    String cacheLineCell() {
        return cell("%.0f", Samples::medianCacheLineNanos);
    }
}
