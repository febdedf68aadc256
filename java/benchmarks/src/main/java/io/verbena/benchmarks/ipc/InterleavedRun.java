package io.verbena.benchmarks.ipc;

import io.verbena.benchmarks.support.Baselines;
import io.aeron.driver.MediaDriver;
import io.verbena.cli.support.PeerJvm;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Stream;
import org.HdrHistogram.Histogram;

/**
 * {@code Race ROUNDS ENTRANT...} measures entrants in turn, in short slices with the floor between them, between this
 * JVM and one peer, each pinned to a core. It prints a {@link Sample} a line.
 */
public final class InterleavedRun {
    private static final long SLICE_NANOS = 30_000_000;
    private static final long WARM_UP_NANOS = 500_000_000;
    private static final int FLOOR_ROUNDS = 16_384;
    private static final Workload FLOOR = new Workload(Workload.Transport.FLOOR, Long.BYTES);
    private static final int STOP = -1;

    private final ControlSocket control;
    private final List<Workload> entrants;
    private final List<BenchmarkSetup.Lane> lanes = new ArrayList<>();
    private final Histogram roundTrips = new Histogram(3);
    private final int core;

    private InterleavedRun(boolean leads, Path folder, Socket socket, List<String> names)
            throws IOException, InterruptedException {
        control = new ControlSocket(socket);
        entrants = Stream.concat(Stream.of(FLOOR), names.stream().map(Workload::parse))
                .toList();
        var arena = new BenchmarkSetup(leads, folder, control);
        for (Workload entrant : entrants) {
            lanes.add(entrant.transport().isUcx() ? (count, unused) -> 0 : arena.open(entrant));
        }
        // Last, since threads inherit their maker's core.
        core = Baselines.pin(leads ? 0 : 1);
        if (core < 0) {
            throw new IOException("The benchmarks need two cores.");
        }
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        List<String> names = List.of(args).subList(1, args.length);
        if (PeerJvm.isPeer()) {
            try (var server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
                PeerJvm.announce(server.getLocalPort());
                new InterleavedRun(false, Path.of(args[0]), server.accept(), names).follow();
            }
            return;
        }
        Path folder = Files.createTempDirectory(Path.of("/dev/shm"), "verbena-race");
        boolean hasAeron = names.stream().anyMatch(name -> Workload.parse(name).transport() == Workload.Transport.AERON);
        MediaDriver driver = hasAeron ? AeronPingPong.launchDriver(folder.resolve("aeron")) : null;
        try (driver;
                var peer = new PeerJvm(
                        InterleavedRun.class.getName(),
                        Stream.concat(Stream.of(folder.toString()), names.stream())
                                .toList())) {
            new InterleavedRun(true, folder, new Socket(InetAddress.getLoopbackAddress(), peer.port()), names)
                    .lead(Integer.parseInt(args[0]));
        } finally {
            try (Stream<Path> files = Files.walk(folder)) {
                files.sorted(Comparator.reverseOrder())
                        .forEach(file -> file.toFile().delete());
            }
        }
        // Aeron's client has a thread of its own.
        System.exit(0);
    }

    private void follow() throws IOException, InterruptedException {
        control.write(core);
        for (int lane; (lane = control.read()) != STOP; ) {
            lanes.get(lane).run(control.read(), roundTrips);
        }
    }

    private void lead(int rounds) throws IOException, InterruptedException {
        var ucx = new UcxPerftest(core, control.read());
        int[] counts = new int[entrants.size()];
        // Twice, because a later entrant can undo what the JIT compiler assumed for an earlier one.
        for (int i = 0; i < 2 * counts.length; i++) {
            counts[i % counts.length] = warmUp(i % counts.length);
        }
        for (int round = 0; round < rounds; round++) {
            double before = floor();
            for (int lane = 1; lane < counts.length; lane++) {
                Workload entrant = entrants.get(lane);
                double value = entrant.transport().isUcx() ? ucx.measure(entrant) : measure(lane, counts[lane]);
                double tail = entrant.transport().isUcx() || entrant.transport().isRate()
                        ? Double.NaN
                        : roundTrips.getValueAtPercentile(99);
                double after = floor();
                boolean steady = Math.abs(after - before) <= Math.min(before, after) / 5;
                System.out.println(new Sample(entrant, value, tail, steady ? (before + after) / 2 : Double.NaN));
                before = after;
            }
        }
        control.write(STOP);
    }

    /** Returns a count that makes a slice. */
    private int warmUp(int lane) throws IOException, InterruptedException {
        int count = 16;
        long end = System.nanoTime() + WARM_UP_NANOS;
        while (!entrants.get(lane).transport().isUcx() && System.nanoTime() < end) {
            count = run(lane, count) < SLICE_NANOS / 2 ? 2 * count : count;
        }
        return count;
    }

    private double floor() throws IOException, InterruptedException {
        return measure(0, FLOOR_ROUNDS);
    }

    private double measure(int lane, int count) throws IOException, InterruptedException {
        // A lead-in that is not counted, as UCX has: the last entrant has left the caches and predictors cold.
        run(lane, count / 2);
        long nanos = run(lane, count);
        return entrants.get(lane).transport().isRate() ? count * 1e9 / nanos : roundTrips.getValueAtPercentile(50);
    }

    private long run(int lane, int count) throws IOException, InterruptedException {
        control.write(lane);
        control.write(count);
        roundTrips.reset();
        return lanes.get(lane).run(count, roundTrips);
    }
}
