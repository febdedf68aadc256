package io.verbena.tests.fuzz;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.RdmaTimeoutException;
import io.verbena.tests.support.Testbed;
import java.net.SocketTimeoutException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Random;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.atomic.AtomicReferenceArray;
import java.util.logging.Level;
import java.util.logging.Logger;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * The API fuzzer. Threads make random public calls on a few shared {@link Fixture}s, which may be closed at any moment,
 * while the garbage collector runs and interrupts arrive. The {@link Oracle} judges whatever the calls throw. The seed
 * fixes each thread's choices, but not how the threads interleave.
 */
final class RandomCalls {
    /** To cover another layer, add its scenarios here. */
    private static final List<Scenario> SCENARIOS = Stream.of(
                    VerbsScenarios.ALL, EndpointScenarios.ALL, RpcScenarios.ALL, SocketScenarios.ALL)
            .flatMap(List::stream)
            .toList();

    private static final int THREADS = 4;
    private static final int FIXTURES = 3;
    private static final int MAX_FIXTURE_STEPS = Testbed.IN_LAB ? 600 : 3000;
    private static final int MILLIS_BETWEEN_COLLECTIONS = Testbed.IN_LAB ? 2000 : 50;

    private final AtomicReferenceArray<Fixture> fixtures = new AtomicReferenceArray<>(FIXTURES);
    private final AtomicLongArray lastStep = new AtomicLongArray(THREADS);
    private final AtomicLong made = new AtomicLong();
    private final AtomicLong returned = new AtomicLong();
    private final Oracle oracle = new Oracle();
    private final ReflectiveCaller reflectiveCaller;
    private final long wanted;

    private RandomCalls(long wanted, Path file) {
        this.wanted = wanted;
        reflectiveCaller = new ReflectiveCaller(file, oracle);
    }

    /** Takes a seed and a number of calls. */
    public static void main(String[] arguments) throws Exception {
        System.out.println(run(Long.parseLong(arguments[0]), Long.parseLong(arguments[1])));
    }

    /** Returns a summary. */
    static String run(long seed, long calls) throws Exception {
        // The fuzzer drops open objects on purpose, so the leak reports would only be noise.
        Logger reports = Logger.getLogger("io.verbena");
        reports.setLevel(Level.OFF);
        Path file = Files.write(Files.createTempFile("verbena-test", ".map"), new byte[80_000]);
        try {
            return new RandomCalls(calls, file).fuzz(new Random(seed));
        } finally {
            Files.delete(file);
            reports.setLevel(null);
        }
    }

    private String fuzz(Random random) throws Exception {
        for (int at = 0; at < Math.max(SCENARIOS.size(), FIXTURES); at++) {
            end(fixtures.getAndSet(at % FIXTURES, dryRun(SCENARIOS.get(at % SCENARIOS.size()), random)));
        }
        List<Thread> workers = IntStream.range(0, THREADS)
                .mapToObj(number -> start(number, new Random(random.nextLong())))
                .toList();
        int collections = 0;
        for (; workers.stream().anyMatch(Thread::isAlive) && oracle.bugs.isEmpty(); collections++) {
            System.gc();
            workers.get(random.nextInt(THREADS)).interrupt();
            Thread.sleep(MILLIS_BETWEEN_COLLECTIONS);
            checkProgress(workers);
        }
        if (oracle.bugs.isEmpty()) {
            IntStream.range(0, FIXTURES).forEach(at -> end(fixtures.get(at)));
        }
        if (!oracle.bugs.isEmpty()) {
            throw new AssertionError("After " + made + " calls:\n" + stacks(), oracle.bugs.peek());
        }
        assertThat(returned.get()).as("calls that were not refused").isGreaterThan(made.get() / 10);
        return "Made %d calls: %d returned, from %d methods; %d collections."
                .formatted(made.get(), returned.get(), reflectiveCaller.returned.size(), collections);
    }

    /** Runs each action once in an undisturbed fixture, where it must work. Otherwise a run might test only errors. */
    private Fixture dryRun(Scenario scenario, Random random) throws Exception {
        var fixture = new Fixture(scenario, random.nextLong(), MAX_FIXTURE_STEPS, oracle);
        scenario.setUp().run(fixture, random);
        for (Scenario.Action action : scenario.actions()) {
            try {
                action.run(fixture, random);
            } catch (RdmaTimeoutException | SocketTimeoutException expected) {
                fixture.judge(expected);
            }
        }
        return fixture;
    }

    private Thread start(int number, Random random) {
        lastStep.set(number, System.nanoTime());
        Thread worker = new Thread(
                () -> {
                    while (made.get() < wanted && oracle.bugs.isEmpty()) {
                        step(random);
                        lastStep.set(number, System.nanoTime());
                    }
                },
                "worker " + number);
        worker.setUncaughtExceptionHandler((thread, thrown) -> oracle.bugs.add(thrown));
        worker.setDaemon(true);
        worker.start();
        return worker;
    }

    /** An action counts as one call, however many it makes. */
    private void step(Random random) {
        int at = random.nextInt(FIXTURES);
        Fixture fixture = fixtures.get(at);
        if (fixture.stepsLeft.decrementAndGet() == 0) {
            replace(at, random);
            return;
        }
        try {
            if (random.nextDouble() < fixture.reflectiveShare) {
                reflectiveCaller.make(fixture, () -> fixtures.get(random.nextInt(FIXTURES)), random);
            } else {
                List<Scenario.Action> actions = fixture.scenario.actions();
                actions.get(random.nextInt(actions.size())).run(fixture, random);
            }
            returned.incrementAndGet();
        } catch (Fixture.NothingToCall noCall) {
            return;
        } catch (Exception thrown) {
            fixture.judge(thrown);
        }
        // In the first half, nothing excuses a frame that breaks the protocol.
        if (made.incrementAndGet() == wanted / 2) {
            oracle.allowsStaleWrites = true;
        }
    }

    /** Closes the old fixture before it is replaced, so that the other threads are still using it. */
    private void replace(int at, Random random) {
        end(fixtures.get(at));
        for (long start = System.nanoTime(); System.nanoTime() - start < Testbed.TIMEOUT.toNanos(); ) {
            var next = new Fixture(
                    SCENARIOS.get(random.nextInt(SCENARIOS.size())), random.nextLong(), MAX_FIXTURE_STEPS, oracle);
            Thread.interrupted();
            try {
                next.scenario.setUp().run(next, random);
                fixtures.set(at, next);
                return;
            } catch (InterruptedException e) {
                next.end();
            } catch (Exception e) {
                throw new AssertionError("A new fixture must work, whatever came before it.", e);
            }
        }
        throw new AssertionError("No fixture could be set up between two interrupts.");
    }

    private static void end(Fixture fixture) {
        if (fixture != null) {
            fixture.end();
        }
    }

    private void checkProgress(List<Thread> workers) {
        for (int number = 0; number < THREADS; number++) {
            boolean isStuck = System.nanoTime() - lastStep.get(number) > 2 * Testbed.TIMEOUT.toNanos();
            if (isStuck && workers.get(number).isAlive()) {
                oracle.bugs.add(new AssertionError("Worker " + number + " hangs."));
            }
        }
    }

    private static String stacks() {
        var text = new StringBuilder();
        Thread.getAllStackTraces().forEach((thread, frames) -> {
            text.append(thread.getName()).append('\n');
            Stream.of(frames)
                    .limit(14)
                    .forEach(frame -> text.append("    ").append(frame).append('\n'));
        });
        return text.toString();
    }
}
