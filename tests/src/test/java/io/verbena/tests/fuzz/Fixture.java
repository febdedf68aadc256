package io.verbena.tests.fuzz;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.NewJdk;
import io.verbena.tests.support.Testbed;
import java.lang.reflect.Modifier;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;

/** Objects that belong together, such as both ends of a connection. Threads share a scene until one of them ends it. */
final class Fixture {
    private static final int MOST_OF_A_TYPE = 12;
    private static final int MOST_SLEEPERS = 3;

    final Scenario play;
    /** The share of its steps that are {@link ReflectiveCaller}s, which soon break a connection. */
    final double mischief;

    final AtomicInteger stepsLeft;

    private final Map<Class<?>, List<Object>> kept = new HashMap<>();
    private final List<Class<?>> types = new ArrayList<>();
    private final List<Thread> sleepers = new ArrayList<>();
    private final List<CompletableFuture<?>> futures = new ArrayList<>();
    private final Random random;
    private final Oracle verdicts;
    private boolean hasEnded;

    /** Says that a scene has nothing of the type that an action needs. */
    static final class Lacking extends RuntimeException {
        private static final long serialVersionUID = 1;

        Lacking(Class<?> type) {
            super(type.getName(), null, false, false);
        }
    }

    Fixture(Scenario play, long seed, int longest, Oracle verdicts) {
        this.play = play;
        this.verdicts = verdicts;
        random = new Random(seed);
        mischief = List.of(0.02, 0.2, 0.7).get(random.nextInt(3));
        stepsLeft = new AtomicInteger(1 + random.nextInt(longest));
    }

    static Class<?> typeOf(Object object) {
        Class<?> type = object instanceof ByteBuffer ? ByteBuffer.class : object.getClass();
        while (type.getPackageName().startsWith("io.verbena.internal")
                || !Modifier.isPublic(type.getModifiers()) && !type.isRecord()) {
            type = type.getSuperclass();
        }
        return type;
    }

    /** Makes a call's result available to later calls. What has no room is closed. */
    <T> T keep(T result) {
        if (result instanceof CompletableFuture<?> future) {
            watch(future);
        } else if (result instanceof Optional<?> optional) {
            optional.ifPresent(this::keep);
        } else if (result instanceof List<?> list) {
            list.forEach(this::keep);
        } else if (result != null && store(result) instanceof AutoCloseable evicted) {
            close(evicted);
        }
        return result;
    }

    private void watch(CompletableFuture<?> future) {
        synchronized (this) {
            futures.removeIf(CompletableFuture::isDone);
            futures.add(future);
        }
        future.whenComplete((value, failure) -> {
            if (failure != null) {
                verdicts.judge(failure);
            }
            keep(value);
        });
    }

    /** The first few of a type are the set-up's own, and stay. */
    private synchronized Object store(Object object) {
        if (hasEnded) {
            return object;
        }
        List<Object> alike = kept.computeIfAbsent(typeOf(object), type -> {
            types.add(type);
            return new ArrayList<>();
        });
        if (alike.contains(object)) {
            return null;
        }
        if (alike.size() < MOST_OF_A_TYPE) {
            alike.add(object);
            return null;
        }
        return alike.set(random.nextInt(MOST_OF_A_TYPE / 2, MOST_OF_A_TYPE), object);
    }

    synchronized <T> T any(Class<T> type) {
        List<Object> alike = kept.get(type);
        if (alike == null) {
            throw new Lacking(type);
        }
        return type.cast(alike.get(random.nextInt(alike.size())));
    }

    synchronized Object anything() {
        return any(types.get(random.nextInt(types.size())));
    }

    void cancelAFuture() {
        CompletableFuture<?> future;
        synchronized (this) {
            future = futures.isEmpty() ? new CompletableFuture<>() : futures.get(random.nextInt(futures.size()));
        }
        future.cancel(false);
    }

    /** Starts a long wait on a thread of its own. The end of the scene must end it. */
    synchronized void await(Callable<?> wait) {
        if (hasEnded) {
            return;
        }
        sleepers.removeIf(sleeper -> !sleeper.isAlive());
        if (sleepers.size() < MOST_SLEEPERS) {
            Runnable task = () -> verdicts.attempt(() -> keep(wait.call()));
            if (Runtime.version().feature() >= 21 && random.nextBoolean()) {
                sleepers.add(NewJdk.startVirtualThread(task));
            } else {
                Thread sleeper = new Thread(task, "sleeper of " + play.name());
                sleeper.setDaemon(true);
                sleeper.start();
                sleepers.add(sleeper);
            }
        }
    }

    /** Closes everything in any order, or now and then leaves half of it to the garbage collector. */
    void end() {
        List<Object> all = new ArrayList<>();
        List<CompletableFuture<?>> pending;
        synchronized (this) {
            hasEnded = true;
            kept.values().forEach(all::addAll);
            pending = List.copyOf(futures);
        }
        Collections.shuffle(all, random);
        boolean abandons = random.nextInt(10) == 0;
        for (Object object : all) {
            if (object instanceof AutoCloseable closeable && !(abandons && random.nextBoolean())) {
                close(closeable);
            }
        }
        if (abandons) {
            sleepers.forEach(Thread::interrupt);
            pending.forEach(future -> future.cancel(false));
        } else {
            awaitTruth("every future is over", () -> pending.stream().allMatch(CompletableFuture::isDone));
        }
        awaitTruth("every wait is over", () -> sleepers.stream().noneMatch(Thread::isAlive));
    }

    private void close(AutoCloseable object) {
        verdicts.attempt(() -> {
            object.close();
            return null;
        });
    }

    /** Unlike {@link Testbed#eventually}, it outlasts interrupts. */
    private void awaitTruth(String claim, BooleanSupplier isTrue) {
        for (long deadline = System.nanoTime() + Testbed.PATIENCE.toNanos(); !isTrue.getAsBoolean(); ) {
            assertThat(deadline - System.nanoTime())
                    .as("time left until %s at the end of %s", claim, play.name())
                    .isPositive();
            Thread.interrupted();
            LockSupport.parkNanos(200_000);
        }
    }
}
