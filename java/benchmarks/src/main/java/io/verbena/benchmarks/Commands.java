package io.verbena.benchmarks;

import java.io.IOException;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;

/** Runs other programs. */
final class Commands {
    private static final int MOST_TRIES = 600;
    private static final long PAUSE_MILLIS = 100;

    private Commands() {}

    /** Returns the standard output of a command that must succeed. */
    static String output(ProcessBuilder command) throws IOException, InterruptedException {
        Process process = command.start();
        String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
        if (process.waitFor() != 0) {
            throw new IOException(command.command().get(0) + " failed:\n" + output);
        }
        return output;
    }

    /** As {@link #output}, for a client that fails until its server is listening. */
    static String outputOnceServed(ProcessBuilder client, Process server) throws IOException, InterruptedException {
        for (int tries = 1; ; tries++) {
            Thread.sleep(PAUSE_MILLIS);
            try {
                return output(client);
            } catch (IOException e) {
                if (tries == MOST_TRIES || !server.isAlive()) {
                    throw e;
                }
            }
        }
    }

    static int freePort() throws IOException {
        try (var socket = new ServerSocket(0)) {
            return socket.getLocalPort();
        }
    }
}
