package io.verbena.tests.socket.unchanged;

import java.lang.ref.Reference;
import java.net.Socket;

/** Connects to a port, writes a payload, and then leaves as told, without closing its socket. */
public final class Talker {
    private Talker() {}

    public static void main(String[] args) throws Exception {
        var socket = new Socket(args[0], Integer.parseInt(args[1]));
        socket.getOutputStream().write(Unchanged.PAYLOAD);
        while (args[2].equals("talks")) {
            socket.getOutputStream().write(Unchanged.PAYLOAD);
        }
        if (args[2].equals("stays")) {
            Thread.sleep(Long.MAX_VALUE);
        }
        Reference.reachabilityFence(socket);
    }
}
