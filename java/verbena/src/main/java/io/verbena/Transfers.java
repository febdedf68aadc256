package io.verbena;

import io.verbena.internal.endpoint.Operation;
import io.verbena.internal.endpoint.ProgressLoop;
import io.verbena.internal.jni.Abi;
import io.verbena.internal.jni.Native;
import io.verbena.internal.wait.Deadlines;
import io.verbena.internal.wait.Spin;
import io.verbena.internal.wait.Waits;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;

/** A connected endpoint's reads, writes and atomics. Each is checked against its token before it reaches the device. */
final class Transfers {
    private static final long RETRY_NANOS = 100_000;

    /** Starts a transfer, and returns its ticket or 0. */
    interface Starter {
        long start(long token) throws RdmaException;
    }

    private final long group;
    private final EndpointCore core;
    private final BufferPool pool;
    private final ProgressLoop loop;
    private final Spin spin = new Spin();

    Transfers(EndpointCore owner) {
        group = owner.loop.group;
        core = owner;
        pool = owner.pool;
        loop = owner.loop;
    }

    long read(RemoteBuffer source, long offset, LeasedBuffer target, long token) throws RdmaException {
        return post(
                Abi.OPCODE_READ,
                source,
                source.addressOf(offset, target.length(), Access.REMOTE_READ),
                target,
                target.length(),
                0,
                0,
                token);
    }

    long write(RemoteBuffer target, long offset, LeasedBuffer source, long token) throws RdmaException {
        return post(
                Abi.OPCODE_WRITE,
                target,
                target.addressOf(offset, source.length(), Access.REMOTE_WRITE),
                source,
                source.length(),
                0,
                0,
                token);
    }

    long read(ReadBatch batch, long token) throws RdmaException {
        int count = batch.size();
        if (count == 0) {
            throw new IllegalArgumentException("Cannot read an empty batch. Add a read to it.");
        }
        // Validate every entry first, so that a bad one starts no read.
        for (int i = 0; i < count; i++) {
            batch.entry(i).lease(pool);
        }
        long ticket = 0;
        for (int i = 0; i < count && (i == 0 || ticket != 0); i++) {
            ReadBatch.Entry read = batch.entry(i);
            boolean isLast = i == count - 1;
            ticket = Native.checked(Native.startTransfer(
                    group,
                    core.id,
                    Abi.OPCODE_READ,
                    read.lease(pool),
                    read.offset,
                    read.length,
                    read.address,
                    read.key,
                    true,
                    0,
                    0,
                    isLast ? token : 0,
                    i == 0,
                    isLast));
        }
        return ticket;
    }

    long atomic(int opcode, RemoteBuffer target, long offset, long operand, long swap, LeasedBuffer result, long token)
            throws RdmaException {
        long address = target.addressOf(offset, Long.BYTES, Access.REMOTE_ATOMIC);
        if (address % Long.BYTES != 0) {
            throw new IllegalArgumentException(
                    "Cannot do an atomic at offset " + offset + ": it is not aligned. Use a multiple of 8.");
        }
        return post(opcode, target, address, result, Long.BYTES, operand, swap, token);
    }

    long atomic(int opcode, RemoteBuffer target, long offset, long operand, long swap, Duration timeout)
            throws RdmaException, InterruptedException {
        try (LeasedBuffer result = core.acquireInTurn(Long.BYTES, false, timeout)) {
            await(token -> atomic(opcode, target, offset, operand, swap, result, token), timeout);
            return result.getLong(0);
        }
    }

    CompletableFuture<Long> atomicAsync(int opcode, RemoteBuffer target, long offset, long operand, long swap) {
        return startAsync(old -> old, token -> {
            try (LeasedBuffer result = core.acquireNow(Long.BYTES, false)) {
                return atomic(opcode, target, offset, operand, swap, result, token);
            }
        });
    }

    private long post(
            int opcode,
            RemoteBuffer remote,
            long address,
            LeasedBuffer local,
            long length,
            long operand,
            long swap,
            long token)
            throws RdmaException {
        return Native.checked(Native.startTransfer(
                group,
                core.id,
                opcode,
                local.lease(pool, 0, length),
                0,
                length,
                address,
                remote.key,
                remote.allows(Access.REMOTE_READ),
                operand,
                swap,
                token,
                true,
                true));
    }

    boolean isDone(long ticket, long token) throws RdmaException {
        if (ticket <= 0) {
            throw new IllegalArgumentException(
                    "Cannot wait for the ticket " + ticket + ": no transfer was started. Try it again first.");
        }
        return Native.checked(Native.hasFinished(group, core.id, ticket, token)) != 0;
    }

    CompletableFuture<Void> async(Starter starter) {
        return startAsync(null, starter);
    }

    private <T> CompletableFuture<T> startAsync(Operation.@Nullable ResultMapper<T> mapper, Starter starter) {
        return loop.start(Operation.Kind.ASYNC, Native.NONE, mapper, operation -> {
            if (starter.start(operation.token) == 0) {
                throw new ResourceLimitException(
                        "Cannot start a transfer: 65,536 are unfinished on this endpoint, which is the limit. Wait for"
                                + " some.");
            }
        });
    }

    void await(Starter starter, Duration timeout) throws RdmaException, InterruptedException {
        loop.checkNotLoopThread();
        long started = starter.start(0);
        long nanos = Deadlines.nanos(timeout);
        for (long deadline = started == 0 ? Deadlines.after(timeout) : 0; started == 0; started = starter.start(0)) {
            nanos = Waits.remaining(deadline);
            if (nanos <= 0) {
                throw new RdmaTimeoutException(timeoutMessage(timeout));
            }
            LockSupport.parkNanos(RETRY_NANOS);
        }
        long ticket = started;
        for (long state = Spin.START; state != Spin.OVER; state = spin.next(state, nanos)) {
            if (isDone(ticket, 0)) {
                spin.succeeded(state);
                return;
            }
        }
        loop.<Void>start(Operation.Kind.BLOCKED, Native.NONE, null, operation -> {
                    operation.waitsFor(core.id, 0);
                    if (isDone(ticket, operation.token)) {
                        operation.completeImmediately(0);
                    }
                })
                .await(nanos, () -> timeoutMessage(timeout));
    }

    private static String timeoutMessage(Duration timeout) {
        return "The transfer did not end in " + Deadlines.describe(timeout)
                + ", and may still. Check that the peer runs, or allow more time.";
    }
}
