package io.verbena.benchmarks.ipc;

import io.aeron.driver.MediaDriver;
import io.verbena.benchmarks.support.Baselines;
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
 * {@code InterleavedRun ROUNDS WORKLOAD...} measures workloads between this JVM and a peer, each pinned to a core, and
 * prints one {@link Sample} per line. A workload is written as {@code SEND:64}.
 *
 * <p>A virtual machine's host moves its cores around, which changes the latency between them several times over. So the
 * workloads take turns, for about 30 ms each, and the round trip of one cache line is measured before and after each
 * turn. {@link Samples} drops a sample if those two disagree, and groups the others by them. On cores that are near
 * each other, that round trip costs little more than reading the clock, and differs by a factor of two between pairs of
 * JVMs. Compare nanoseconds there, rather than multiples of it.
 */
public final class InterleavedRun {
    private static final long SAMPLE_NANOS = 30_000_000;
    private static final long WARM_UP_NANOS = 500_000_000;
    private static final int CACHE_LINE_ROUNDS = 16_384;
    private static final Workload CACHE_LINE = new Workload(Workload.Kind.CACHE_LINE, Long.BYTES);
    private static final int STOP = -1;

    private final ControlSocket control;
    private final List<Workload> workloads;
    private final List<BenchmarkSetup.Runner> runners = new ArrayList<>();
    private final Histogram roundTrips = new Histogram(3);
    private final int core;

    private InterleavedRun(boolean isClient, Path folder, Socket socket, List<String> names)
            throws IOException, InterruptedException {
        control = new ControlSocket(socket);
        workloads = Stream.concat(Stream.of(CACHE_LINE), names.stream().map(Workload::parse))
                .toList();
        var setup = new BenchmarkSetup(isClient, folder, control);
        for (Workload workload : workloads) {
            runners.add(workload.kind().isUcx() ? (count, unused) -> 0 : setup.open(workload));
        }
        // Pin last, since a new thread inherits the affinity of the one that starts it.
        core = Baselines.pin(isClient ? 0 : 1);
        if (core < 0) {
            throw new IOException("The benchmarks need two cores.");
        }
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        List<String> names = List.of(args).subList(1, args.length);
        if (PeerJvm.isPeer()) {
            try (var server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
                PeerJvm.announce(server.getLocalPort());
                new InterleavedRun(false, Path.of(args[0]), server.accept(), names).runServer();
            }
            return;
        }
        Path folder = Files.createTempDirectory(Path.of("/dev/shm"), "verbena-bench");
        boolean hasAeron = names.stream().anyMatch(name -> Workload.parse(name).kind() == Workload.Kind.AERON);
        MediaDriver driver = hasAeron ? AeronPingPong.launchDriver(folder.resolve("aeron")) : null;
        try (driver;
                var peer = new PeerJvm(
                        InterleavedRun.class.getName(),
                        Stream.concat(Stream.of(folder.toString()), names.stream())
                                .toList())) {
            new InterleavedRun(true, folder, new Socket(InetAddress.getLoopbackAddress(), peer.port()), names)
                    .runClient(Integer.parseInt(args[0]));
        } finally {
            try (Stream<Path> files = Files.walk(folder)) {
                files.sorted(Comparator.reverseOrder())
                        .forEach(file -> file.toFile().delete());
            }
        }
        // Aeron's client has a thread that would keep the JVM alive.
        System.exit(0);
    }

    private void runServer() throws IOException, InterruptedException {
        control.write(core);
        for (int index; (index = control.read()) != STOP; ) {
            runners.get(index).run(control.read(), roundTrips);
        }
    }

    private void runClient(int rounds) throws IOException, InterruptedException {
        var ucx = new UcxPerftest(core, control.read());
        int[] counts = new int[workloads.size()];
        // Twice, because a later workload can undo what the JIT compiler assumed for an earlier one.
        for (int i = 0; i < 2 * counts.length; i++) {
            counts[i % counts.length] = warmUp(i % counts.length);
        }
        for (int round = 0; round < rounds; round++) {
            double before = measureCacheLine();
            for (int index = 1; index < counts.length; index++) {
                Workload workload = workloads.get(index);
                double value = workload.kind().isUcx() ? ucx.measure(workload) : measure(index, counts[index]);
                double p99 = workload.kind().isUcx() || workload.kind().isRate()
                        ? Double.NaN
                        : roundTrips.getValueAtPercentile(99);
                double after = measureCacheLine();
                boolean steady = Math.abs(after - before) <= Math.min(before, after) / 5;
                System.out.println(new Sample(workload, value, p99, steady ? (before + after) / 2 : Double.NaN));
                before = after;
            }
        }
        control.write(STOP);
    }

    /** Warms a workload up, and returns how many operations fill one sample's time. */
    private int warmUp(int index) throws IOException, InterruptedException {
        int count = 16;
        long end = System.nanoTime() + WARM_UP_NANOS;
        while (!workloads.get(index).kind().isUcx() && System.nanoTime() < end) {
            count = run(index, count) < SAMPLE_NANOS / 2 ? 2 * count : count;
        }
        return count;
    }

    private double measureCacheLine() throws IOException, InterruptedException {
        return measure(0, CACHE_LINE_ROUNDS);
    }

    private double measure(int index, int count) throws IOException, InterruptedException {
        // Warm up first, as ucx_perftest does, since the previous workload has left caches and predictors cold.
        run(index, count / 2);
        long nanos = run(index, count);
        return workloads.get(index).kind().isRate() ? count * 1e9 / nanos : roundTrips.getValueAtPercentile(50);
    }

    private long run(int index, int count) throws IOException, InterruptedException {
        control.write(index);
        control.write(count);
        roundTrips.reset();
        return runners.get(index).run(count, roundTrips);
    }
}
