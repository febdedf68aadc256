package io.verbena.tests.socket.unchanged;

import java.io.IOException;
import java.nio.channels.Selector;

/** Stands for another agent that uses channels before ours starts. */
public final class EarlyAgent {
    private EarlyAgent() {}

    /** Opening a selector fixes the JVM's provider. */
    public static void premain(String options) throws IOException {
        Selector.open().close();
    }
}
