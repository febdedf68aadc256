package io.verbena.tests.fuzz;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.RdmaTimeoutException;
import io.verbena.tests.support.Testbed;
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
    /** To cover another layer, add its plays here. */
    private static final List<Scenario> SCENARIOS = Stream.of(
                    VerbsScenarios.ALL, EndpointScenarios.ALL, SocketScenarios.ALL)
            .flatMap(List::stream)
            .toList();

    private static final int THREADS = 4;
    private static final int SCENES = 3;
    private static final int LONGEST_SCENE = Testbed.IN_LAB ? 600 : 3000;
    private static final int MILLIS_BETWEEN_COLLECTIONS = Testbed.IN_LAB ? 2000 : 50;

    private final AtomicReferenceArray<Fixture> scenes = new AtomicReferenceArray<>(SCENES);
    private final AtomicLongArray lastStep = new AtomicLongArray(THREADS);
    private final AtomicLong made = new AtomicLong();
    private final AtomicLong returned = new AtomicLong();
    private final Oracle verdicts = new Oracle();
    private final ReflectiveCaller anyCall;
    private final long wanted;

    private RandomCalls(long wanted, Path file) {
        this.wanted = wanted;
        anyCall = new ReflectiveCaller(file);
    }

    /** Takes a seed and a number of calls. */
    public static void main(String[] arguments) throws Exception {
        System.out.println(run(Long.parseLong(arguments[0]), Long.parseLong(arguments[1])));
    }

    /** Returns a summary. */
    static String run(long seed, long calls) throws Exception {
        // Leaks are part of the game.
        Logger reports = Logger.getLogger("io.verbena");
        reports.setLevel(Level.OFF);
        Path file = Files.write(Files.createTempFile("verbena-test", ".map"), new byte[80_000]);
        try {
            return new RandomCalls(calls, file).play(new Random(seed));
        } finally {
            Files.delete(file);
            reports.setLevel(null);
        }
    }

    private String play(Random random) throws Exception {
        for (int at = 0; at < Math.max(SCENARIOS.size(), SCENES); at++) {
            end(scenes.getAndSet(at % SCENES, rehearse(SCENARIOS.get(at % SCENARIOS.size()), random)));
        }
        List<Thread> players = IntStream.range(0, THREADS)
                .mapToObj(number -> start(number, new Random(random.nextLong())))
                .toList();
        int collections = 0;
        for (; players.stream().anyMatch(Thread::isAlive) && verdicts.bugs.isEmpty(); collections++) {
            System.gc();
            players.get(random.nextInt(THREADS)).interrupt();
            Thread.sleep(MILLIS_BETWEEN_COLLECTIONS);
            checkProgress(players);
        }
        if (verdicts.bugs.isEmpty()) {
            IntStream.range(0, SCENES).forEach(at -> end(scenes.get(at)));
        }
        if (!verdicts.bugs.isEmpty()) {
            throw new AssertionError("After " + made + " calls:\n" + stacks(), verdicts.bugs.peek());
        }
        assertThat(returned.get()).as("calls that were not refused").isGreaterThan(made.get() / 10);
        return "Made %d calls: %d returned, from %d methods; %d collections."
                .formatted(made.get(), returned.get(), anyCall.returned.size(), collections);
    }

    /** Each action must work in a scene that nothing has disturbed, or the game would prove little. */
    private Fixture rehearse(Scenario play, Random random) throws Exception {
        var scene = new Fixture(play, random.nextLong(), LONGEST_SCENE, verdicts);
        play.setUp().run(scene, random);
        for (Scenario.Action action : play.actions()) {
            try {
                action.run(scene, random);
            } catch (RdmaTimeoutException brief) {
                verdicts.judge(brief);
            }
        }
        return scene;
    }

    private Thread start(int number, Random random) {
        lastStep.set(number, System.nanoTime());
        Thread player = new Thread(
                () -> {
                    while (made.get() < wanted && verdicts.bugs.isEmpty()) {
                        step(random);
                        lastStep.set(number, System.nanoTime());
                    }
                },
                "player " + number);
        player.setUncaughtExceptionHandler((thread, thrown) -> verdicts.bugs.add(thrown));
        player.setDaemon(true);
        player.start();
        return player;
    }

    /** An action counts as one call, however many it makes. */
    private void step(Random random) {
        int at = random.nextInt(SCENES);
        Fixture scene = scenes.get(at);
        if (scene.stepsLeft.decrementAndGet() == 0) {
            replace(at, random);
            return;
        }
        try {
            if (random.nextDouble() < scene.mischief) {
                anyCall.make(scene, () -> scenes.get(random.nextInt(SCENES)), random);
            } else {
                List<Scenario.Action> actions = scene.play.actions();
                actions.get(random.nextInt(actions.size())).run(scene, random);
            }
            returned.incrementAndGet();
        } catch (Fixture.Lacking noCall) {
            return;
        } catch (Exception thrown) {
            verdicts.judge(thrown);
        }
        made.incrementAndGet();
    }

    /** The old scene ends first, so that the other threads are still at work in it. */
    private void replace(int at, Random random) {
        end(scenes.get(at));
        for (long start = System.nanoTime(); System.nanoTime() - start < Testbed.PATIENCE.toNanos(); ) {
            var next = new Fixture(
                    SCENARIOS.get(random.nextInt(SCENARIOS.size())), random.nextLong(), LONGEST_SCENE, verdicts);
            Thread.interrupted();
            try {
                next.play.setUp().run(next, random);
                scenes.set(at, next);
                return;
            } catch (InterruptedException e) {
                next.end();
            } catch (Exception e) {
                throw new AssertionError("A new scene must work, whatever came before it.", e);
            }
        }
        throw new AssertionError("No scene could be set up between two interrupts.");
    }

    private static void end(Fixture scene) {
        if (scene != null) {
            scene.end();
        }
    }

    private void checkProgress(List<Thread> players) {
        for (int number = 0; number < THREADS; number++) {
            boolean isStuck = System.nanoTime() - lastStep.get(number) > 2 * Testbed.PATIENCE.toNanos();
            if (isStuck && players.get(number).isAlive()) {
                verdicts.bugs.add(new AssertionError("Player " + number + " hangs."));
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
