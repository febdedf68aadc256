package io.verbena.benchmarks.layers;

import io.verbena.cli.support.PeerJvm;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.net.ServerSocket;
import java.net.Socket;

/** The other end of {@link ComparisonBenchmark}. A client asks over TCP for a line, and is told where to find it. */
public final class ComparisonPeer {
    static final int PORT = 18_516;

    private static final int LONGEST_MESSAGE = 1 << 26;

    private ComparisonPeer() {}

    /** Serves one client at a time, on the port that is given if one is. */
    public static void main(String[] args) throws IOException, InterruptedException {
        try (var server = new ServerSocket(args.length > 0 ? Integer.parseInt(args[0]) : PORT)) {
            PeerJvm.announce(server.getLocalPort());
            while (true) {
                try (Socket control = server.accept()) {
                    answer(
                            new DataInputStream(control.getInputStream()),
                            new DataOutputStream(control.getOutputStream()));
                } catch (IOException | IllegalArgumentException e) {
                    // Every run ends by closing its line, so only the user's own peer mentions it.
                    if (!PeerJvm.isPeer()) {
                        System.err.println("A run has ended: " + e.getMessage());
                    }
                }
            }
        }
    }

    private static void answer(DataInputStream in, DataOutputStream out) throws IOException, InterruptedException {
        MessageChannel.Kind kind = MessageChannel.Kind.valueOf(in.readUTF());
        int size = in.readInt();
        int burst = in.readInt();
        if (size < Long.BYTES || size > LONGEST_MESSAGE || burst < 1) {
            throw new IOException("Messages must have from 8 bytes to 64 MiB.");
        }
        try (MessageChannel line = MessageChannel.serve(kind, size, out::writeUTF)) {
            while (true) {
                answerBurst(line, burst);
            }
        }
    }

    private static void answerBurst(MessageChannel line, int burst) throws IOException, InterruptedException {
        for (int i = 1; i < burst; i++) {
            line.receive();
        }
        line.send(line.receive());
    }
}
