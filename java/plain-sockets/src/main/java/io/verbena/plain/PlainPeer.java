package io.verbena.plain;

import java.io.DataInputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.ServerSocket;
import java.net.Socket;

/** The jar's entry point: {@code peer [PORT]} serves {@link PlainSocketBenchmark}, and anything else goes to JMH. */
public final class PlainPeer {
    static final String PORT = "18517";

    private PlainPeer() {}

    public static void main(String[] args) throws IOException {
        if (args.length == 0 || !args[0].equals("peer")) {
            org.openjdk.jmh.Main.main(args);
            return;
        }
        try (ServerSocket server = new ServerSocket(Integer.parseInt(args.length > 1 ? args[1] : PORT))) {
            System.err.println("Listening on port " + server.getLocalPort());
            while (true) {
                try (Socket socket = server.accept()) {
                    answer(socket);
                } catch (IOException e) {
                    System.err.println("A client has gone: " + e);
                }
            }
        }
    }

    /** A client first sends its message size. After that, each message whose first byte is 1 is echoed. */
    private static void answer(Socket socket) throws IOException {
        socket.setTcpNoDelay(true);
        DataInputStream in = new DataInputStream(socket.getInputStream());
        OutputStream out = socket.getOutputStream();
        int size = in.readInt();
        if (size < 1 || size > 1 << 26) {
            throw new IOException("It asked for messages of " + size + " bytes.");
        }
        byte[] message = new byte[size];
        for (int count = in.read(message); count > 0; count = in.read(message)) {
            in.readFully(message, count, size - count);
            if (message[0] == 1) {
                out.write(message);
            }
        }
    }
}
