package io.verbena.benchmarks.ipc;

/**
 * One short measurement of one workload.
 *
 * @param value the median round trip in nanoseconds, or messages a second
 * @param p99 the 99th percentile round trip, or NaN
 * @param cacheLineNanos the mean of the cache line round trips just before and just after the sample, or NaN if they
 *     differ by more than a fifth, which means that the host moved the cores in between
 */
record Sample(Workload workload, double value, double p99, double cacheLineNanos) {
    static Sample parse(String line) {
        String[] words = line.split(" ", -1);
        return new Sample(
                Workload.parse(words[0]),
                Double.parseDouble(words[1]),
                Double.parseDouble(words[2]),
                Double.parseDouble(words[3]));
    }

    @Override
    public String toString() {
        return workload + " " + value + " " + p99 + " " + cacheLineNanos;
    }
}
