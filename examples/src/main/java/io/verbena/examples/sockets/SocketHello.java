package io.verbena.examples.sockets;

import io.verbena.RdmaSockets;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;

/** Sends one line through sockets. */
public final class SocketHello {
    public static void main(String[] args) throws Exception {
        RdmaSockets sockets = RdmaSockets.withTcpFallback();
        try (ServerSocket server = sockets.serverSocketFactory().createServerSocket(0);
                Socket client = sockets.socketFactory().createSocket("localhost", server.getLocalPort());
                Socket accepted = server.accept()) {
            client.getOutputStream().write("Hello, RDMA".getBytes(StandardCharsets.UTF_8));
            client.shutdownOutput();
            String text = new String(accepted.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
            System.out.println(text + " on " + RdmaSockets.deviceOf(client).orElse("TCP"));
        }
    }
}
