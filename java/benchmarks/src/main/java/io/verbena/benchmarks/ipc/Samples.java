package io.verbena.benchmarks.ipc;

import io.verbena.benchmarks.support.Jvm;
import io.verbena.benchmarks.support.Commands;
import io.verbena.benchmarks.support.Table;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;
import java.util.function.ToDoubleFunction;
import java.util.stream.DoubleStream;
import java.util.stream.Stream;

/** The slices of some races, by the data path that they ran on. */
record Samples(List<Taken> all) {
    /** Floors that differ by more than this come from different placements of the two cores. */
    private static final double SPREAD_OF_ONE_PLACEMENT = 2.5;

    record Taken(Jvm jvm, Sample sample) {}

    Samples() {
        this(new ArrayList<>());
    }

    void race(Jvm jvm, int rounds, List<Workload> entrants) throws IOException, InterruptedException {
        List<String> arguments = Stream.concat(Stream.of(rounds), entrants.stream())
                .map(String::valueOf)
                .toList();
        Commands.output(jvm.command(InterleavedRun.class.getName(), arguments))
                .lines()
                .map(Sample::parse)
                .filter(sample -> !Double.isNaN(sample.floor()))
                .forEach(sample -> all.add(new Taken(jvm, sample)));
    }

    /** One group, or two if the host moved our virtual cores near to and far from each other. */
    List<Samples> byPlacement() {
        double least = floors().min().orElseThrow();
        double most = floors().max().orElseThrow();
        if (most / least < SPREAD_OF_ONE_PLACEMENT) {
            return List.of(this);
        }
        double between = Math.max(Math.sqrt(least * most), most / SPREAD_OF_ONE_PLACEMENT);
        return List.of(
                where(taken -> taken.sample().floor() < between),
                where(taken -> taken.sample().floor() >= between));
    }

    Samples of(Workload entrant) {
        return where(taken -> taken.sample().entrant().equals(entrant));
    }

    Samples on(Jvm jvm) {
        return where(taken -> taken.jvm().equals(jvm));
    }

    private Samples where(Predicate<Taken> test) {
        return new Samples(all.stream().filter(test).toList());
    }

    DoubleStream floors() {
        return each(Sample::floor);
    }

    DoubleStream each(ToDoubleFunction<Sample> figure) {
        return all.stream().map(Taken::sample).mapToDouble(figure);
    }

    double median(ToDoubleFunction<Sample> figure) {
        return Table.median(each(figure));
    }
}
