package io.verbena.internal.endpoint;

import io.verbena.RdmaException;
import io.verbena.RdmaTimeoutException;
import io.verbena.internal.jni.Exceptions;
import io.verbena.internal.jni.Native;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The future of something that native code will report on.
 *
 * <p>If its result is something to own, such as a message, it can be cancelled or timed out only while native code can
 * still withdraw it. Otherwise the result would be lost, so it is let through.
 */
public final class Operation<T> extends CompletableFuture<T> {
    private static final long STAND_IN_NANOS = 200_000;

    /** What the keeper must do while it is pending. */
    public enum Kind {
        /** Nothing: the connection manager wakes it. */
        SETUP,
        /** Keep the queues armed. */
        BLOCKED,
        /** That, and poll for a moment before it sleeps. */
        ASYNC
    }

    /** Makes a result from the number that native code reports. */
    public interface Result<T> {
        T from(long value) throws RdmaException;
    }

    /** Makes the native call. */
    public interface Start {
        void run(Operation<?> operation) throws RdmaException;
    }

    public final long token;
    final Kind kind;
    private final ProgressLoop loop;
    private final @Nullable Result<T> result;

    @SuppressWarnings("unused") // It holds the endpoint or the listener, which is then not reclaimed.
    private final Start start;

    /** The mailbox or door that holds it. */
    public volatile long owner;

    private long reported;
    private @Nullable Throwable reportedFailure;
    private volatile boolean isDecided;

    /** Without a {@code result} it completes with null. */
    Operation(ProgressLoop loop, long token, Kind kind, long owner, @Nullable Result<T> result, Start start) {
        this.start = start;
        this.loop = loop;
        this.token = token;
        this.kind = kind;
        this.owner = owner;
        this.result = result;
    }

    /** Keeps native code's report for {@link #deliver}. */
    void decide(long value, @Nullable Throwable failure) {
        reported = value;
        reportedFailure = failure;
        isDecided = true;
    }

    /** Completes it as it was decided, which runs its stages. */
    void deliver() {
        if (reportedFailure == null) {
            succeed(reported);
        } else {
            fail(reportedFailure);
        }
    }

    @SuppressWarnings("NullAway") // That is what a future of Void holds.
    private void succeed(long value) {
        try {
            super.complete(result == null ? null : result.from(value));
        } catch (RdmaException | RuntimeException e) {
            fail(e);
        }
    }

    void fail(Throwable cause) {
        super.completeExceptionally(cause);
    }

    /** Completes it from the call that started it, for which native code will make no report. */
    public void succeedAtOnce(long value) {
        loop.forget(token);
        succeed(value);
    }

    private boolean withdraw() {
        boolean isWithdrawn = !isDone() && owner != Native.NONE && Native.cancel(loop.group, owner, token);
        if (isWithdrawn) {
            loop.forget(token);
        }
        return isWithdrawn;
    }

    private boolean mayEndEarly() {
        return withdraw() || owner == Native.NONE || (result == null && kind == Kind.ASYNC);
    }

    @Override
    public boolean cancel(boolean interrupt) {
        return mayEndEarly() ? super.cancel(interrupt) : isCancelled();
    }

    @Override
    public boolean complete(T value) {
        return mayEndEarly() && super.complete(value);
    }

    @Override
    public boolean completeExceptionally(Throwable cause) {
        return mayEndEarly() && super.completeExceptionally(cause);
    }

    @Override
    public T join() {
        refuseEndlessWait();
        return super.join();
    }

    @Override
    public T get() throws InterruptedException, ExecutionException {
        refuseEndlessWait();
        return super.get();
    }

    private void refuseEndlessWait() {
        if (!isDone()) {
            loop.refuseOwnThread();
        }
    }

    /** Waits for the result. A timeout or an interrupt that comes too late to withdraw it loses to the result. */
    public T await(long nanos, Supplier<String> late) throws RdmaException, InterruptedException {
        boolean isInterrupted = false;
        try {
            try {
                return get(nanos, TimeUnit.NANOSECONDS);
            } catch (TimeoutException e) {
                if (mayEndEarly()) {
                    throw Exceptions.create(RdmaTimeoutException.class, late.get());
                }
            } catch (InterruptedException e) {
                if (mayEndEarly()) {
                    throw e;
                }
                isInterrupted = true;
            }
            return fetch();
        } catch (ExecutionException | CompletionException e) {
            throw rethrown(e.getCause());
        } finally {
            if (isInterrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }

    /**
     * Gets a result that is on its way without the keeper's help. The keeper delivers it again, so an awaited operation
     * must have no stages, and a {@link Result} that makes nothing to own.
     */
    private T fetch() throws RdmaException {
        while (!isDone() && !isDecided) {
            loop.standIn();
            LockSupport.parkNanos(isDecided ? 0 : STAND_IN_NANOS);
        }
        if (isDecided) {
            deliver();
        }
        return join();
    }

    /** Each failure is made for one operation, so it can be given the stack of the thread that waited. */
    static RdmaException rethrown(@Nullable Throwable cause) {
        Throwable failure = Objects.requireNonNull(cause).fillInStackTrace();
        if (failure instanceof RdmaException checked) {
            return checked;
        }
        throw failure instanceof RuntimeException unchecked ? unchecked : new IllegalStateException(failure);
    }
}
