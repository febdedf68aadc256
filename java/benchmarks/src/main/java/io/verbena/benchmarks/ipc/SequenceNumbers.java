package io.verbena.benchmarks.ipc;

import java.io.IOException;
import java.nio.ByteBuffer;

/** Writes and checks a sequence number in a message's first and last word, as {@code verbena perf} does. */
final class SequenceNumbers {
    private SequenceNumbers() {}

    static ByteBuffer put(ByteBuffer message, long number) {
        return message.clear().putLong(0, number).putLong(message.capacity() - Long.BYTES, number);
    }

    static void check(ByteBuffer message, long number) throws IOException {
        if (message.getLong(0) != number || message.getLong(message.capacity() - Long.BYTES) != number) {
            throw new IOException("Message " + number + " arrived wrong.");
        }
    }
}
