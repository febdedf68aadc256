package io.verbena.cli.support;

import java.io.BufferedReader;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.List;

/**
 * A child JVM with this one's options and class path. It prints the port that it listens on, and exits when this JVM
 * does.
 */
public final class PeerJvm implements AutoCloseable {
    private static final String ANNOUNCEMENT = "Listening on port ";

    /** A property that is set in a peer. A peer's standard input is a pipe that closes when its parent exits. */
    private static final String IS_PEER = "verbena.peer";

    private final Process process;
    private final int port;

    /** Starts the peer, and waits for it to {@link #announce} its port. */
    public PeerJvm(String mainClass, List<String> arguments) throws IOException {
        List<String> command = new ArrayList<>();
        command.add(System.getProperty("java.home") + "/bin/java");
        // Agents and recordings would clash with this JVM's own.
        ManagementFactory.getRuntimeMXBean().getInputArguments().stream()
                .filter(option -> !option.matches("-(java)?agent.*|-XX:StartFlight.*|-Dcom.sun.management.*"))
                .forEach(command::add);
        command.addAll(List.of("-D" + IS_PEER + "=true", "-cp", System.getProperty("java.class.path"), mainClass));
        command.addAll(arguments);
        process = new ProcessBuilder(command)
                .redirectError(ProcessBuilder.Redirect.INHERIT)
                .start();
        BufferedReader output = process.inputReader();
        String line;
        do {
            line = output.readLine();
            if (line == null) {
                throw new IOException("The second JVM ended before it was listening.");
            }
        } while (!line.startsWith(ANNOUNCEMENT));
        port = Integer.parseInt(line.substring(ANNOUNCEMENT.length()));
    }

    /** Returns whether this JVM is another's peer. */
    public static boolean isPeer() {
        return Boolean.getBoolean(IS_PEER);
    }

    /** Prints the port that this JVM listens on: to its parent if it is a peer, and otherwise to the user. */
    public static void announce(int port) {
        (isPeer() ? System.out : System.err).println(ANNOUNCEMENT + port);
        if (isPeer()) {
            Thread watcher = new Thread(PeerJvm::exitWithParent);
            watcher.setDaemon(true);
            watcher.start();
        }
    }

    private static void exitWithParent() {
        try {
            System.in.readAllBytes();
            System.exit(0);
        } catch (IOException e) {
            System.exit(1);
        }
    }

    /** Returns the port that the peer announced. */
    public int port() {
        return port;
    }

    @Override
    public void close() {
        process.destroy();
        process.onExit().join();
    }
}
