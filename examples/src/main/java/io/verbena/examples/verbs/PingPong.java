package io.verbena.examples.verbs;

import io.verbena.Access;
import io.verbena.CompletionQueue;
import io.verbena.Connection;
import io.verbena.ConnectionOptions;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.PollCompletions;
import io.verbena.PostReceive;
import io.verbena.PostSend;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.QueuePairOptions;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.concurrent.FutureTask;

/**
 * Bounces 64-byte messages between two sides with stateful calls, and checks every one.
 *
 * <p>Run {@code ping-pong server PORT} and {@code ping-pong client HOST PORT [ROUNDS]}, or plain {@code ping-pong} for
 * both sides in one JVM.
 */
public final class PingPong {
    private static final Duration TIMEOUT = Duration.ofSeconds(30);
    private static final int SIZE = 64;
    private static final int DEFAULT_ROUNDS = 100_000;

    public static void main(String[] args) throws Exception {
        if (args.length == 0) {
            try (Listener listener = Listener.bind(0)) {
                var server = new FutureTask<>(() -> runServer(listener, TIMEOUT));
                new Thread(server).start();
                runClient("localhost", listener.port(), DEFAULT_ROUNDS);
                server.get();
            }
        } else if (args[0].equals("server") && args.length == 2) {
            try (Listener listener = Listener.bind(Integer.parseInt(args[1]))) {
                System.out.println("Listening on port " + listener.port());
                System.out.println("Answered " + runServer(listener, Duration.ofDays(1)) + " messages");
            }
        } else if (args[0].equals("client") && (args.length == 3 || args.length == 4)) {
            runClient(args[1], Integer.parseInt(args[2]), args.length == 4 ? Long.parseLong(args[3]) : DEFAULT_ROUNDS);
        } else {
            throw new IllegalArgumentException("Usage: ping-pong [server PORT | client HOST PORT [ROUNDS]]");
        }
    }

    private static long runServer(Listener listener, Duration timeout) throws IOException, InterruptedException {
        try (Connection connection = listener.awaitRequest(timeout)) {
            return runLoop(connection, ByteBuffer.wrap(connection.privateData()).getLong());
        }
    }

    private static void runClient(String host, int port, long rounds) throws IOException, InterruptedException {
        try (Connection connection = Connection.resolve(host, port)) {
            long start = System.nanoTime();
            runLoop(connection, rounds);
            System.out.printf(
                    "%d rounds checked on %s in %.2f s%n",
                    rounds, connection.device(), (System.nanoTime() - start) / 1e9);
        }
    }

    private static long runLoop(Connection connection, long rounds) throws IOException, InterruptedException {
        boolean isClient = connection.state() == Connection.State.RESOLVED;
        try (ProtectionDomain domain = connection.device().createProtectionDomain();
                CompletionQueue sent = connection.device().createCompletionQueue(128);
                CompletionQueue received = connection.device().createCompletionQueue(128);
                QueuePair queuePair = domain.createQueuePair(sent, received, QueuePairOptions.defaults());
                MemoryRegion sendBuffer = domain.allocate(SIZE);
                MemoryRegion receiveBuffer = domain.allocate(SIZE, Access.LOCAL_WRITE);
                // Each call is serialized once, here, and only run inside the loop.
                PostSend send = queuePair.prepareSend(
                        SendRequest.send(sendBuffer, 0, SIZE).signaled());
                PostReceive receive = queuePair.prepareReceive(ReceiveRequest.into(receiveBuffer, 0, SIZE));
                PollCompletions pollSent = sent.preparePoll(1);
                PollCompletions pollReceived = received.preparePoll(1)) {
            receive.execute();
            if (isClient) {
                byte[] privateData =
                        ByteBuffer.allocate(Long.BYTES).putLong(rounds).array();
                connection.connect(queuePair, ConnectionOptions.defaults().privateData(privateData));
            } else {
                connection.accept(queuePair);
            }
            // The client sends the even messages, and the server the odd ones.
            for (long message = 0; message < 2 * rounds; message++) {
                if ((message % 2 == 0) == isClient) {
                    fill(sendBuffer, message);
                    send.request(0).id(message);
                    send.execute();
                    pollSent.await(TIMEOUT);
                    pollSent.completion(0).check();
                } else {
                    pollReceived.await(TIMEOUT);
                    verify(receiveBuffer, pollReceived.completion(0).check().length(), message);
                    receive.execute();
                }
            }
            if (isClient) {
                // Leaving first could flush the server's last send before it is acknowledged.
                connection.awaitDisconnect(TIMEOUT);
            }
            return rounds;
        }
    }

    private static void fill(MemoryRegion region, long message) {
        for (int at = 0; at < SIZE; at += Long.BYTES) {
            region.putLong(at, message * SIZE + at);
        }
    }

    private static void verify(MemoryRegion region, long length, long message) throws IOException {
        for (int at = 0; at < SIZE; at += Long.BYTES) {
            if (length != SIZE || region.getLong(at) != message * SIZE + at) {
                throw new IOException("Message " + message + " is wrong at byte " + at);
            }
        }
    }
}
