package io.verbena.benchmarks.layers;

import io.verbena.cli.support.PeerJvm;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.net.ServerSocket;
import java.net.Socket;

/**
 * The other end of {@link ComparisonBenchmark}. A client asks over TCP for a kind of channel, and is told where to
 * connect.
 */
public final class ComparisonPeer {
    static final int PORT = 18_516;

    private static final int MAX_MESSAGE_SIZE = 1 << 26;

    private ComparisonPeer() {}

    /** Serves one client at a time, on the port in the first argument if there is one. */
    public static void main(String[] args) throws IOException, InterruptedException {
        try (var server = new ServerSocket(args.length > 0 ? Integer.parseInt(args[0]) : PORT)) {
            PeerJvm.announce(server.getLocalPort());
            while (true) {
                try (Socket control = server.accept()) {
                    answer(
                            new DataInputStream(control.getInputStream()),
                            new DataOutputStream(control.getOutputStream()));
                } catch (IOException | IllegalArgumentException e) {
                    // Every run ends this way, when the client closes its channel. Only a peer started by hand reports
                    // it.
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
        if (size < Long.BYTES || size > MAX_MESSAGE_SIZE || burst < 1) {
            throw new IOException("Messages must have from 8 bytes to 64 MiB.");
        }
        try (MessageChannel channel = MessageChannel.accept(kind, size, out::writeUTF)) {
            while (true) {
                answerBurst(channel, burst);
            }
        }
    }

    private static void answerBurst(MessageChannel channel, int burst) throws IOException, InterruptedException {
        for (int i = 1; i < burst; i++) {
            channel.receive();
        }
        channel.send(channel.receive());
    }
}
