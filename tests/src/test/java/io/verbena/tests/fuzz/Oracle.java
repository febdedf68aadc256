package io.verbena.tests.fuzz;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ReadOnlyBufferException;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.Callable;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ConcurrentLinkedQueue;

/** Tells the refusals that the API documents from signs of a bug, and keeps the latter. */
final class Oracle {
    private static final List<Class<? extends Exception>> EXPLAINED = List.of(
            IOException.class,
            UncheckedIOException.class,
            IllegalStateException.class,
            IllegalArgumentException.class,
            IndexOutOfBoundsException.class);

    private static final List<Class<? extends Exception>> PLAIN = List.of(
            InterruptedException.class,
            CancellationException.class,
            ReadOnlyBufferException.class,
            Fixture.Lacking.class);

    final Queue<Throwable> bugs = new ConcurrentLinkedQueue<>();

    /** Returns whether the call returned. */
    boolean attempt(Callable<?> call) {
        try {
            call.call();
            return true;
        } catch (Exception | AssertionError thrown) {
            judge(thrown);
            return false;
        }
    }

    void judge(Throwable thrown) {
        Throwable cause = thrown instanceof CompletionException ? thrown.getCause() : thrown;
        String message = cause.getMessage();
        boolean isExplained = EXPLAINED.stream().anyMatch(type -> type.isInstance(cause))
                && !(cause instanceof ArrayIndexOutOfBoundsException)
                && message != null
                && !message.contains("This is a bug")
                && !message.contains("group has failed");
        if (!isExplained && PLAIN.stream().noneMatch(type -> type.isInstance(cause))) {
            bugs.add(cause);
        }
    }
}
