package io.verbena.tests.fuzz;

import io.verbena.ConnectionLostException;
import io.verbena.RdmaException;
import java.io.UncheckedIOException;
import java.nio.channels.ClosedByInterruptException;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.Stream;

/**
 * Decides whether what a call threw is a documented answer or a bug, and collects the bugs.
 *
 * <p>An exception passes only if its exact class and its message are listed in {@link KnownCauses}, it was thrown on
 * purpose, and the same holds for its cause. Anything else is a bug, so a new error message must be added to that list.
 */
final class Oracle {
    /** Whose documentation says what a call may throw. */
    enum Contract {
        VERBENA,
        /** Verbena's sockets must throw what the JDK's do, and may have Verbena's exceptions only as causes. */
        JDK_SOCKETS
    }

    /** Reports of internal faults. They are bugs even when they are quoted inside a known message. */
    private static final List<String> INTERNAL_FAULTS =
            List.of("This is a bug", "left no reason", "group has failed", "must be repeated", "java.lang.");

    final Queue<Throwable> bugs = new ConcurrentLinkedQueue<>();

    /** Whether calls may write to a pooled buffer whose loan has ended. Its memory may then hold a frame. */
    volatile boolean allowsStaleWrites;

    void judge(Throwable thrown, Contract contract) {
        if (!(allowsStaleWrites && reportsBadFrame(thrown))) {
            objection(thrown, contract).ifPresent(why -> bugs.add(new AssertionError(why, thrown)));
        }
    }

    private static boolean reportsBadFrame(Throwable thrown) {
        return Stream.iterate(thrown, Objects::nonNull, Throwable::getCause)
                .anyMatch(cause -> cause instanceof ConnectionLostException
                        && cause.getMessage().contains("ended because the peer sent"));
    }

    /** Judges how a future failed. Unlike a call, it may have been cancelled. */
    void judgeFuture(Throwable failure) {
        Throwable cause = failure instanceof CompletionException ? failure.getCause() : failure;
        if (!(cause instanceof CancellationException)) {
            judge(cause, Contract.VERBENA);
        }
    }

    /** Returns why this exception is a bug, or nothing if it is a documented answer. */
    static Optional<String> objection(Throwable thrown, Contract contract) {
        String message = String.valueOf(thrown.getMessage());
        if (INTERNAL_FAULTS.stream().anyMatch(message::contains)) {
            return Optional.of("It reports an internal fault: " + thrown);
        }
        if (contract == Contract.VERBENA
                && thrown instanceof UncheckedIOException
                && thrown.getCause() instanceof RdmaException wrapped) {
            return objection(wrapped, contract);
        }
        if (!KnownCauses.include(thrown, contract)) {
            return Optional.of("Its type and message are not among the known causes: " + thrown);
        }
        if (!isDeliberate(thrown, contract)) {
            return Optional.of("Verbena did not throw it on purpose: " + thrown);
        }
        // Under either contract, a cause may be one of Verbena's own exceptions.
        return Stream.concat(Stream.ofNullable(thrown.getCause()), Stream.of(thrown.getSuppressed()))
                .filter(inner -> objection(inner, contract).isPresent())
                .flatMap(inner -> objection(inner, Contract.VERBENA).stream())
                .findFirst();
    }

    /** Looks at where the exception was made, since the JDK throws the same types when Verbena misuses it. */
    private static boolean isDeliberate(Throwable thrown, Contract contract) {
        if (thrown instanceof InterruptedException || thrown instanceof ClosedByInterruptException) {
            return true; // Any wait, or read of a file, may pass on the JDK's own.
        }
        List<StackTraceElement> frames = List.of(thrown.getStackTrace());
        if (thrown instanceof IndexOutOfBoundsException
                && !String.valueOf(thrown.getMessage()).startsWith("Cannot")) {
            return isCheckOfCallersArray(frames);
        }
        String origin = frames.isEmpty() ? "" : frames.get(0).getClassName();
        // The JDK's base classes refuse some calls themselves, and its channels carry the fallback to TCP.
        return isVerbena(origin)
                || contract == Contract.JDK_SOCKETS
                        && Stream.of("java.net.", "java.nio.channels.", "sun.nio.ch.")
                                .anyMatch(origin::startsWith);
    }

    /** A region's array accessors leave the check of the caller's array to the JDK. */
    private static boolean isCheckOfCallersArray(List<StackTraceElement> frames) {
        List<String> calls = frames.stream()
                .filter(frame -> !frame.getClassName().startsWith("jdk.internal."))
                .limit(2)
                .map(frame -> frame.getClassName() + "." + frame.getMethodName())
                .toList();
        return Stream.of("get", "put")
                .map(accessor -> List.of("java.util.Objects.checkFromIndexSize", "io.verbena.MemoryRegion." + accessor))
                .anyMatch(calls::equals);
    }

    private static boolean isVerbena(String className) {
        return className.startsWith("io.verbena.") && !className.startsWith("io.verbena.tests.");
    }
}
