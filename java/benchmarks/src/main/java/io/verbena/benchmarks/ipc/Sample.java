package io.verbena.benchmarks.ipc;

/**
 * One short slice of one entrant.
 *
 * @param value the median round trip in nanoseconds, or messages a second
 * @param tail the 99th percentile round trip, or NaN
 * @param floor the mean of the floors taken just before and just after, or NaN if they differ by more than a fifth,
 *     which means that the cores moved in between
 */
record Sample(Workload entrant, double value, double tail, double floor) {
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
        return entrant + " " + value + " " + tail + " " + floor;
    }
}
