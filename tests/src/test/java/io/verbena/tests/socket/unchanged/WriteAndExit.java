package io.verbena.tests.socket.unchanged;

import java.lang.ref.Reference;
import java.net.Socket;

/** Connects to a port, writes a payload, and then exits, writes on or waits, as told, without closing its socket. */
public final class WriteAndExit {
    private WriteAndExit() {}

    public static void main(String[] args) throws Exception {
        var socket = new Socket(args[0], Integer.parseInt(args[1]));
        socket.getOutputStream().write(UnchangedPrograms.PAYLOAD);
        while (args[2].equals("talks")) {
            socket.getOutputStream().write(UnchangedPrograms.PAYLOAD);
        }
        if (args[2].equals("stays")) {
            Thread.sleep(Long.MAX_VALUE);
        }
        Reference.reachabilityFence(socket);
    }
}
