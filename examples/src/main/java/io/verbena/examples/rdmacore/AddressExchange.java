package io.verbena.examples.rdmacore;

import io.verbena.Gid;
import io.verbena.QueuePair;
import io.verbena.QueuePairAddress;
import io.verbena.Transport;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.function.IntUnaryOperator;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Exchanges queue pairs' addresses over TCP, in the record format of rdma-core's pingpong tools. */
final class AddressExchange implements AutoCloseable {
    private static final int RECORD_BYTES = 52;
    private static final int TIMEOUT_MILLIS = 60_000;
    private static final byte[] DONE = "done\0".getBytes(StandardCharsets.US_ASCII);

    private final Socket socket;

    private AddressExchange(Socket socket) throws IOException {
        this.socket = socket;
        socket.setSoTimeout(TIMEOUT_MILLIS);
    }

    static AddressExchange connect(String host, int port) throws IOException {
        var socket = new Socket();
        try {
            socket.connect(new InetSocketAddress(host, port), TIMEOUT_MILLIS);
            return new AddressExchange(socket);
        } catch (IOException e) {
            socket.close();
            throw new IOException(
                    "Cannot reach " + host + " on TCP port " + port + " (" + e + "). Start the server first.", e);
        }
    }

    static AddressExchange accept(int port) throws IOException {
        try (var server = new ServerSocket(port)) {
            System.out.println("Listening on port " + server.getLocalPort());
            return new AddressExchange(server.accept());
        }
    }

    /** Sends {@code records} records in one write, the unused ones all zeros. */
    void send(List<QueuePair> queuePairs, int records) throws IOException {
        var text = new StringBuilder();
        for (QueuePair queuePair : queuePairs) {
            QueuePairAddress address = queuePair.address();
            System.out.println("  local address:  " + address);
            text.append(record(address.lid(), address.number(), address.firstSequence(), address.gid()));
        }
        text.append(record(0, 0, 0, Gid.NONE).repeat(records - queuePairs.size()));
        socket.getOutputStream().write(text.toString().getBytes(StandardCharsets.US_ASCII));
    }

    private static String record(int lid, int number, int sequence, Gid gid) {
        return "%04x:%06x:%06x:%s\0"
                .formatted(lid, number, sequence, HexFormat.of().formatHex(gid.toBytes()));
    }

    /** Reads {@code records} records, and returns the first {@code count}. */
    List<QueuePairAddress> receive(Transport transport, int count, int records) throws IOException {
        String text = new String(socket.getInputStream().readNBytes(records * RECORD_BYTES), StandardCharsets.US_ASCII);
        Matcher fields = Pattern.compile("\\G(\\p{XDigit}{4}):(\\p{XDigit}{6}):(\\p{XDigit}{6}):(\\p{XDigit}{32})\0")
                .matcher(text);
        IntUnaryOperator hex = group -> Integer.parseInt(fields.group(group), 16);
        List<QueuePairAddress> peers = new ArrayList<>();
        while (peers.size() < count) {
            if (!fields.find() || hex.applyAsInt(2) == 0) {
                throw new IOException("The peer sent no address for queue pair " + peers.size()
                        + ". Run the same pingpong on both sides, with the same -q, and see what the peer printed.");
            }
            // The first record's GID applies to all the queue pairs.
            Gid gid =
                    peers.isEmpty() ? Gid.parse(fields.group(4)) : peers.get(0).gid();
            peers.add(QueuePairAddress.of(transport, hex.applyAsInt(1), gid, hex.applyAsInt(2), hex.applyAsInt(3)));
        }
        return peers;
    }

    void sendDone() throws IOException {
        socket.getOutputStream().write(DONE);
    }

    void awaitDone() throws IOException {
        if (socket.getInputStream().readNBytes(DONE.length).length < DONE.length) {
            throw new IOException("The client left before it was connected. See what it printed.");
        }
    }

    @Override
    public void close() throws IOException {
        socket.close();
    }
}
