package io.verbena;

/** A request completed with an error. Its queue pair is now in an {@linkplain QueuePair.State#ERROR error state}. */
public final class FailedCompletionException extends RdmaException {
    private static final long serialVersionUID = 1L;

    private final CompletionStatus status;
    private final long id;

    FailedCompletionException(Completion completion) {
        super("Request " + completion.id() + " on queue pair " + completion.queuePairNumber() + " failed with "
                + completion.status() + ". " + completion.status().usualCause());
        this.status = completion.status();
        this.id = completion.id();
    }

    /** Returns how the request failed. */
    public CompletionStatus status() {
        return status;
    }

    /** Returns the id that the request was posted with. */
    public long id() {
        return id;
    }
}
