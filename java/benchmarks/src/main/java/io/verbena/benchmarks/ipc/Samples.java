package io.verbena.benchmarks.ipc;

import io.verbena.benchmarks.support.Commands;
import io.verbena.benchmarks.support.Jvm;
import io.verbena.benchmarks.support.Table;
import io.verbena.benchmarks.support.Targets;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;
import java.util.function.ToDoubleFunction;
import java.util.stream.DoubleStream;
import java.util.stream.Stream;

/** The samples of some {@link InterleavedRun}s, each with the JVM that it ran on. */
record Samples(List<Entry> all) {
    /** Cache line round trips that differ by more than this factor come from different placements of the two cores. */
    private static final double SPREAD_OF_ONE_PLACEMENT = 2.5;

    record Entry(Jvm jvm, Sample sample) {}

    Samples() {
        this(new ArrayList<>());
    }

    void measure(Jvm jvm, int rounds, List<Workload> workloads) throws IOException, InterruptedException {
        List<String> arguments = Stream.concat(Stream.of(rounds), workloads.stream())
                .map(String::valueOf)
                .toList();
        Commands.output(jvm.command(InterleavedRun.class.getName(), arguments))
                .lines()
                .map(Sample::parse)
                .filter(sample -> !Double.isNaN(sample.cacheLineNanos()))
                .forEach(sample -> all.add(new Entry(jvm, sample)));
    }

    /**
     * Returns one group, or two if the host placed the virtual cores both near to and far from each other. The nearer
     * placement comes first.
     */
    Placements byPlacement() {
        double min = cacheLineTimes().min().orElseThrow();
        double max = cacheLineTimes().max().orElseThrow();
        if (max / min < SPREAD_OF_ONE_PLACEMENT) {
            return new Placements(List.of(this));
        }
        double between = Math.max(Math.sqrt(min * max), max / SPREAD_OF_ONE_PLACEMENT);
        return new Placements(List.of(
                where(entry -> entry.sample().cacheLineNanos() < between),
                where(entry -> entry.sample().cacheLineNanos() >= between)));
    }

    Samples of(Workload workload) {
        return where(entry -> entry.sample().workload().equals(workload));
    }

    Samples on(Jvm jvm) {
        return where(entry -> entry.jvm().equals(jvm));
    }

    private Samples where(Predicate<Entry> test) {
        return new Samples(all.stream().filter(test).toList());
    }

    double medianCacheLineNanos() {
        return Table.median(cacheLineTimes());
    }

    /** Names the placement of these samples, for a row of {@link Targets}. */
    String placementName() {
        return Table.cell("cache line %.0f ns", medianCacheLineNanos());
    }

    private DoubleStream cacheLineTimes() {
        return each(Sample::cacheLineNanos);
    }

    private DoubleStream each(ToDoubleFunction<Sample> figure) {
        return all.stream().map(Entry::sample).mapToDouble(figure);
    }

    double median(ToDoubleFunction<Sample> figure) {
        return Table.median(each(figure));
    }
}
