package io.verbena.benchmarks.support;

import java.io.IOException;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;

/** Runs other programs. */
public final class Commands {
    private static final int MAX_TRIES = 600;
    private static final long PAUSE_MILLIS = 100;

    private Commands() {}

    /** Returns the standard output of a command that must succeed. */
    public static String output(ProcessBuilder command) throws IOException, InterruptedException {
        Process process = command.start();
        String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
        if (process.waitFor() != 0) {
            throw new IOException(command.command().get(0) + " failed:\n" + output);
        }
        return output;
    }

    /** Like {@link #output}, but retries a client that fails because its server is not yet listening. */
    public static String outputWithRetries(ProcessBuilder client, Process server)
            throws IOException, InterruptedException {
        for (int tries = 1; ; tries++) {
            Thread.sleep(PAUSE_MILLIS);
            try {
                return output(client);
            } catch (IOException e) {
                if (tries == MAX_TRIES || !server.isAlive()) {
                    throw e;
                }
            }
        }
    }

    /** Returns a TCP port that is unused at this moment. */
    public static int freePort() throws IOException {
        try (var socket = new ServerSocket(0)) {
            return socket.getLocalPort();
        }
    }
}
