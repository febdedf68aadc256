package io.verbena.internal.endpoint;

import io.verbena.RdmaException;
import io.verbena.RdmaTimeoutException;
import io.verbena.internal.jni.Abi;
import io.verbena.internal.jni.Exceptions;
import io.verbena.internal.jni.Native;
import io.verbena.internal.wait.Deadlines;
import io.verbena.internal.wait.NativeSleeper;
import io.verbena.internal.wait.Spin;
import java.time.Duration;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.LongConsumer;
import org.jspecify.annotations.Nullable;

/** An endpoint group's thread. It serves the group when no other thread does, and completes its futures. */
public final class ProgressLoop {
    private static final AtomicInteger GROUPS = new AtomicInteger();
    private static final long EVENT_PERIOD_NANOS = 1_000_000_000;

    /** After this long in the program's stages, it counts as blocked there. */
    public static final long HELD_UP_NANOS = 3_000_000_000L;

    public final long group;
    public final Thread thread = new Thread(null, this::run, "verbena-endpoints-" + GROUPS.incrementAndGet(), 0, false);

    private final Map<Long, Operation<?>> pending = new ConcurrentHashMap<>();
    private final AtomicIntegerArray pendingByKind = new AtomicIntegerArray(Operation.Kind.values().length);
    private final AtomicLong tokens = new AtomicLong();

    /** Guards the taking of reports. No stage runs under it. */
    private final ReentrantLock collecting = new ReentrantLock();

    /** Those whose outcomes have come, and whose stages have yet to run. */
    private final Queue<Operation<?>> decided = new ConcurrentLinkedQueue<>();

    /** Odd while it completes futures, and so runs the program's stages. */
    private final AtomicInteger deliveries = new AtomicInteger();

    private final Spin spin = new Spin();
    private final LongConsumer onSlabRetired;
    private long lastEvent = System.nanoTime();
    private volatile boolean hasEnded;

    /** {@code onSlabRetired} is given the id of each slab that the pool has returned to the system. */
    public ProgressLoop(long group, LongConsumer onSlabRetired) {
        this.group = group;
        this.onSlabRetired = onSlabRetired;
        thread.setDaemon(true);
    }

    /** Starts an operation. A failure to start is its outcome too, unless it is the caller's mistake. */
    public <T> Operation<T> start(
            Operation.Kind kind, long owner, Operation.@Nullable Result<T> result, Operation.Start start) {
        var operation = new Operation<>(this, tokens.incrementAndGet(), kind, owner, result, start);
        count(kind, 1);
        pending.put(operation.token, operation);
        try {
            start.run(operation);
        } catch (RdmaException e) {
            forget(operation.token);
            operation.fail(e);
        } catch (RuntimeException e) {
            forget(operation.token);
            throw e;
        }
        if (hasEnded) {
            failAll(null);
        }
        return operation;
    }

    @SuppressWarnings("FutureReturnValueIgnored") // The caller has it already.
    void forget(long token) {
        take(token);
    }

    private @Nullable Operation<?> take(long token) {
        Operation<?> operation = pending.remove(token);
        if (operation != null) {
            count(operation.kind, -1);
        }
        return operation;
    }

    @SuppressWarnings("EnumOrdinal")
    private int count(Operation.Kind kind, int change) {
        return change == 0 ? pendingByKind.get(kind.ordinal()) : pendingByKind.addAndGet(kind.ordinal(), change);
    }

    public boolean isCurrent() {
        return Thread.currentThread().equals(thread);
    }

    /** Call it before a wait that this thread would have to end. */
    public void refuseOwnThread() {
        if (isCurrent()) {
            throw new IllegalStateException(
                    "Cannot wait on the endpoint group's own thread, where futures complete: it would wait for"
                            + " itself. Compose the Async form of the call, or give the stage an executor.");
        }
    }

    /** An interrupt runs {@code cutOff}, and stays set. The keeper's own thread does not wait. */
    public void awaitClose(CompletableFuture<?> closing, Duration timeout, Runnable cutOff) throws RdmaException {
        boolean isInterrupted = false;
        try {
            for (long nanos = Deadlines.nanos(timeout), seen = 0; !isCurrent(); nanos = HELD_UP_NANOS) {
                try {
                    closing.get(nanos, TimeUnit.NANOSECONDS);
                    return;
                } catch (InterruptedException e) {
                    isInterrupted = true;
                    cutOff.run();
                } catch (TimeoutException e) {
                    long before = seen;
                    seen = deliveries.get();
                    if (seen % 2 != 0 && seen == before) {
                        throw Exceptions.create(
                                RdmaTimeoutException.class, "Cannot wait for the close to finish: " + heldUp());
                    }
                }
            }
        } catch (ExecutionException e) {
            throw Operation.rethrown(e.getCause());
        } finally {
            if (isInterrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }

    public String heldUp() {
        return "the thread " + thread.getName() + " is held up, most likely in a stage of one of the group's futures."
                + " Give a stage that blocks an executor.";
    }

    private void run() {
        Throwable cause = null;
        try {
            while (true) {
                turn();
            }
        } catch (RdmaException | RuntimeException | Error e) {
            // Closing the group is the usual way here.
            cause = e instanceof IllegalStateException && Native.counters(group, Native.NONE).length == 0 ? null : e;
        } finally {
            Native.close(group);
            // A thread that is standing in may still hold reports.
            collecting.lock();
            try {
                hasEnded = true;
            } finally {
                collecting.unlock();
            }
            deliver();
            failAll(cause);
        }
    }

    private void turn() throws RdmaException {
        if (serve() || spinForWork()) {
            if (isAwaited()) {
                return;
            }
        }
        boolean hasNapped = false;
        for (long stamp = Native.stamp(group), nap;
                !isAwaited() && (nap = Native.groupBackoffNanos(group)) > 0;
                stamp = Native.stamp(group)) {
            sleep(stamp, nap);
            hasNapped = true;
        }
        long stamp = Native.stamp(group);
        long rest = hasNapped ? 0 : Native.armGroup(group);
        if (rest > 0 && decided.isEmpty()) {
            sleep(stamp, rest);
        }
    }

    private boolean isAwaited() {
        return count(Operation.Kind.BLOCKED, 0) + count(Operation.Kind.ASYNC, 0) > 0 || !decided.isEmpty();
    }

    private boolean spinForWork() throws RdmaException {
        for (long state = Spin.START;
                count(Operation.Kind.ASYNC, 0) > 0 && state != Spin.OVER;
                state = spin.next(state, Long.MAX_VALUE)) {
            if (serve()) {
                spin.succeeded();
                return true;
            }
        }
        return false;
    }

    private void sleep(long stamp, long nanos) throws RdmaException {
        // A callback may have left this set, and then no sleep would last.
        Thread.interrupted();
        NativeSleeper.sleep(group, stamp, nanos);
    }

    private boolean serve() throws RdmaException {
        if (FlightEvents.areWanted() && System.nanoTime() - lastEvent >= EVENT_PERIOD_NANOS) {
            lastEvent = System.nanoTime();
            FlightEvents.Group.record(thread.getName(), Native.counters(group, Native.NONE));
        }
        boolean hasWorked = collect();
        return deliver() || hasWorked;
    }

    /** Serves the group once from another thread, since a stage may be holding up this one. It runs no stage. */
    void standIn() throws RdmaException {
        try {
            collect();
        } finally {
            Native.raise(group);
        }
    }

    private boolean collect() throws RdmaException {
        collecting.lock();
        try {
            if (!Native.progressGroup(group)) {
                return false;
            }
            long[] reports;
            do {
                reports = Native.takeResults(group);
                for (int at = 0; at < reports.length; at += 2) {
                    dispatch(reports, at);
                }
            } while (reports.length % 2 == 1);
            return true;
        } finally {
            collecting.unlock();
        }
    }

    private boolean deliver() {
        if (decided.isEmpty()) {
            return false;
        }
        deliveries.setOpaque(deliveries.getPlain() + 1);
        for (Operation<?> operation; (operation = decided.poll()) != null; ) {
            operation.deliver();
        }
        deliveries.setOpaque(deliveries.getPlain() + 1);
        return true;
    }

    /** A report is a token and a value. A last token alone has failed. */
    private void dispatch(long[] reports, int at) {
        Operation<?> operation = take(reports[at]);
        Throwable failure = null;
        try {
            if (at + 1 == reports.length) {
                Native.throwFailedResult(group);
            } else if (reports[at] == Abi.ENDPOINT_SLAB_RETIRED) {
                onSlabRetired.accept(reports[at + 1]);
            }
        } catch (RdmaException | RuntimeException e) {
            failure = e;
        }
        if (operation != null) {
            operation.decide(failure == null ? reports[at + 1] : 0, failure);
            decided.add(operation);
        }
    }

    private void failAll(@Nullable Throwable cause) {
        for (long token : pending.keySet()) {
            Operation<?> operation = take(token);
            if (operation != null) {
                String why = cause == null ? "is closed. Keep it open while it is in use." : "has failed: " + cause;
                operation.fail(new IllegalStateException("Cannot wait: the endpoint group " + why, cause));
            }
        }
    }
}
