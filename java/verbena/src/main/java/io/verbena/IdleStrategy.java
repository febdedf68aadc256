package io.verbena;

/** What a thread does while it waits for a completion. Each trades processor time for latency. */
public enum IdleStrategy {
    /**
     * Polls without pause. This is the quickest, if every spinning thread has a core to itself. A virtual thread does
     * pause now and then, to free its carrier.
     */
    SPIN,
    /** Offers the core to other threads between polls. */
    YIELD,
    /** Spins, then yields, then sleeps for ever longer, up to a millisecond at a time. It never arms the queue. */
    BACK_OFF,
    /**
     * Arms the queue and sleeps until the device reports. On a queue that has a {@link CompletionChannel}, whose events
     * are yours to take, it backs off instead.
     */
    BLOCK,
    /**
     * Spins for up to 100 microseconds and then blocks. It spins less while spins find nothing, as when there are more
     * busy threads than cores. A virtual thread polls only briefly before it parks.
     */
    SPIN_THEN_BLOCK
}
