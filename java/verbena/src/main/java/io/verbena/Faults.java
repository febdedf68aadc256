package io.verbena;

import io.verbena.internal.jni.Native;
import io.verbena.internal.util.Settings;

/**
 * Makes the embedded device misbehave as a network does, for your own tests. Get it from {@link Device#faults()};
 * threads may share it.
 */
public final class Faults {
    Faults() {}

    /**
     * Loses the next {@code count} datagrams that a queue pair sends, in place of any earlier setting. They succeed.
     */
    public void dropDatagrams(QueuePair sender, int count) throws RdmaException {
        Native.dropDatagrams(sender.handle, Settings.atLeast(count, 0, "number of datagrams"), 0, 0);
    }

    /**
     * Loses each datagram that a queue pair sends with a probability from 0 to 1, in place of any earlier setting. The
     * same seed loses the same ones.
     */
    public void dropDatagrams(QueuePair sender, double probability, long seed) throws RdmaException {
        if (!(probability >= 0 && probability <= 1)) {
            throw new IllegalArgumentException(
                    "Cannot drop datagrams with a probability of " + probability + ". Use 0 to 1.");
        }
        Native.dropDatagrams(sender.handle, 0, Math.round(Math.scalb(probability, Integer.SIZE)), seed);
    }

    /**
     * Fails the next request that a queue pair's send queue begins, with no effect on the peer. The queue pair then
     * enters the error state that a real failure would put it in.
     */
    public void failNextRequest(QueuePair queuePair, CompletionStatus status) throws RdmaException {
        if (status == CompletionStatus.SUCCESS) {
            throw new IllegalArgumentException("Cannot fail a request with SUCCESS. Pick another status.");
        }
        Native.failNext(queuePair.handle, status.code);
    }

    /**
     * Cuts a connection as a broken cable would. Neither side is told, and each side's requests go unanswered until
     * they fail with {@link CompletionStatus#RETRY_EXCEEDED}. For a peer that leaves, close its connection instead.
     */
    public void cut(QueuePair queuePair) throws RdmaException {
        Native.cut(queuePair.handle);
    }

    /**
     * Takes this process's port down, with a {@link DeviceEvent.Type#PORT_DOWN}. Nothing goes in or out: connections
     * are as if {@linkplain #cut cut}, datagrams are lost, and new connections fail. Other processes keep their ports.
     */
    public void takePortDown() throws RdmaException {
        Native.setPortDown(true);
    }

    /**
     * Brings the port up again, with a {@link DeviceEvent.Type#PORT_UP}. Requests that still have retries left go on.
     */
    public void bringPortUp() throws RdmaException {
        Native.setPortDown(false);
    }
}
