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

/** Objects that belong together, such as both ends of a connection. Threads share them until {@link #end}. */
final class Fixture {
    private static final int MAX_OBJECTS_PER_TYPE = 12;
    private static final int MAX_WAITERS = 3;

    final Scenario scenario;
    /** The share of its steps that are {@link ReflectiveCaller}s, which soon break a connection. */
    final double reflectiveShare;

    final AtomicInteger stepsLeft;

    private final Map<Class<?>, List<Object>> kept = new HashMap<>();
    private final List<Class<?>> types = new ArrayList<>();
    private final List<Thread> waiters = new ArrayList<>();
    private final List<CompletableFuture<?>> futures = new ArrayList<>();
    private final Random random;
    private final Oracle oracle;
    private boolean hasEnded;

    /** Skips a step, usually because the fixture has no object of the type that the step needs. */
    static final class NothingToCall extends RuntimeException {
        private static final long serialVersionUID = 1;

        NothingToCall(Class<?> type) {
            super(type.getName(), null, false, false);
        }
    }

    Fixture(Scenario scenario, long seed, int maxSteps, Oracle oracle) {
        this.scenario = scenario;
        this.oracle = oracle;
        random = new Random(seed);
        reflectiveShare = List.of(0.02, 0.2, 0.7).get(random.nextInt(3));
        stepsLeft = new AtomicInteger(1 + random.nextInt(maxSteps));
    }

    /** Returns the type by which a program that uses the exported API would know the object. */
    static Class<?> typeOf(Object object) {
        Class<?> type = object instanceof ByteBuffer ? ByteBuffer.class : object.getClass();
        while (type.getPackageName().startsWith("io.verbena.internal")
                || !Modifier.isPublic(type.getModifiers()) && !type.isRecord()) {
            type = type.getSuperclass();
        }
        return type;
    }

    /** Makes a call's result available to later calls. If that evicts an older object, it is closed. */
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
                oracle.judgeFuture(failure);
            }
            keep(value);
        });
    }

    /** Returns an object to close, or null. The first few of each type come from the set-up, and are never evicted. */
    private synchronized Object store(Object object) {
        if (hasEnded) {
            return object;
        }
        List<Object> ofType = kept.computeIfAbsent(typeOf(object), type -> {
            types.add(type);
            return new ArrayList<>();
        });
        if (ofType.contains(object)) {
            return null;
        }
        if (ofType.size() < MAX_OBJECTS_PER_TYPE) {
            ofType.add(object);
            return null;
        }
        return ofType.set(random.nextInt(MAX_OBJECTS_PER_TYPE / 2, MAX_OBJECTS_PER_TYPE), object);
    }

    synchronized <T> T any(Class<T> type) {
        List<Object> ofType = kept.get(type);
        if (ofType == null) {
            throw new NothingToCall(type);
        }
        return type.cast(ofType.get(random.nextInt(ofType.size())));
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

    /** Starts a long wait on a thread of its own. Closing the fixture's objects must end it. */
    synchronized void await(Callable<?> wait) {
        if (hasEnded) {
            return;
        }
        waiters.removeIf(waiter -> !waiter.isAlive());
        if (waiters.size() < MAX_WAITERS) {
            Runnable task = () -> attempt(() -> keep(wait.call()));
            if (Runtime.version().feature() >= 21 && random.nextBoolean()) {
                waiters.add(NewJdk.startVirtualThread(task));
            } else {
                Thread waiter = new Thread(task, "waiter of " + scenario.name());
                waiter.setDaemon(true);
                waiter.start();
                waiters.add(waiter);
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
            waiters.forEach(Thread::interrupt);
            pending.forEach(future -> future.cancel(false));
        } else {
            awaitUninterruptibly("every future is over", () -> pending.stream().allMatch(CompletableFuture::isDone));
        }
        awaitUninterruptibly("every wait is over", () -> waiters.stream().noneMatch(Thread::isAlive));
    }

    private void attempt(Callable<?> call) {
        try {
            call.call();
        } catch (NothingToCall skipped) {
            // No call reached Verbena.
        } catch (Exception | Error thrown) {
            judge(thrown);
        }
    }

    void judge(Throwable thrown) {
        oracle.judge(thrown, scenario.contract());
    }

    private void close(AutoCloseable object) {
        attempt(() -> {
            object.close();
            return null;
        });
    }

    /** Unlike {@link Testbed#eventually}, it goes on waiting after an interrupt. */
    private void awaitUninterruptibly(String claim, BooleanSupplier isTrue) {
        for (long deadline = System.nanoTime() + Testbed.TIMEOUT.toNanos(); !isTrue.getAsBoolean(); ) {
            assertThat(deadline - System.nanoTime())
                    .as("time left until %s at the end of %s", claim, scenario.name())
                    .isPositive();
            Thread.interrupted();
            LockSupport.parkNanos(200_000);
        }
    }
}
