package io.verbena.cli.perf;

import java.io.IOException;
import java.time.Duration;
import org.HdrHistogram.Histogram;

/** The result of one session. {@code roundTrips} is empty for a bandwidth test. */
record Measurement(TestParameters parameters, String device, long iterations, long nanos, Histogram roundTrips) {
    private static final long BATCH_NANOS = 20_000_000;
    private static final long DEFAULT_NANOS = 1_000_000_000;
    private static final int MAX_BATCH = 1 << 20;

    /** Receives a phase's progress, from 0 to 1. */
    interface Progress {
        void show(String phase, double done);
    }

    /** Warms up, then measures {@code iterations}, or for a second if that is 0. */
    static Measurement take(Session session, String device, Duration warmUp, long iterations, Progress progress)
            throws IOException, InterruptedException {
        var roundTrips = new Histogram(3);
        // Short batches at first, so that the JIT compiler sees whole calls and a slow device is not overloaded.
        int batch = 1;
        long start = System.nanoTime();
        for (long spent; (spent = System.nanoTime() - start) < warmUp.toNanos(); ) {
            progress.show("warming up", (double) spent / warmUp.toNanos());
            batch = nextBatch(batch, session.runClientBatch(batch, roundTrips));
        }
        roundTrips.reset();

        long done = 0;
        long nanos = 0;
        for (double part; (part = iterations > 0 ? (double) done / iterations : (double) nanos / DEFAULT_NANOS) < 1; ) {
            progress.show("measuring", part);
            int count = iterations > 0 ? (int) Math.min(batch, iterations - done) : batch;
            long took = session.runClientBatch(count, roundTrips);
            batch = nextBatch(batch, took);
            done += count;
            nanos += took;
        }
        return new Measurement(session.parameters(), device, done, nanos, roundTrips);
    }

    /** A stream needs long batches, since its pipeline empties between them. */
    private static int nextBatch(int batch, long took) {
        return took < BATCH_NANOS ? Math.min(2 * batch, MAX_BATCH) : batch;
    }

    double messagesPerSecond() {
        return iterations * 1e9 / nanos;
    }

    double bytesPerSecond() {
        return messagesPerSecond() * parameters.size();
    }

    long percentile(double percent) {
        return roundTrips.getValueAtPercentile(percent);
    }
}
