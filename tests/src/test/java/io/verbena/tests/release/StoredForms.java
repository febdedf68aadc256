package io.verbena.tests.release;

import io.verbena.Access;
import io.verbena.EndpointGroup;
import io.verbena.Gid;
import io.verbena.QueuePairAddress;
import io.verbena.RdmaSockets;
import io.verbena.RemoteBuffer;
import io.verbena.SocketRules;
import io.verbena.TaggedAddress;
import io.verbena.Transport;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.stream.Collectors;

/**
 * Writes and reads the forms that users store. It runs on the release and on today's library, so it may use only the
 * release's API. A line holds a value's kind, its bytes, its text, and what its methods return.
 */
public final class StoredForms {
    private static final HexFormat HEX = HexFormat.of();

    private StoredForms() {}

    public static void main(String[] args) throws Exception {
        if (args[0].equals("write")) {
            write();
        } else if (args[0].equals("route")) {
            route(SocketRules.read(Path.of(args[1])));
        } else {
            for (String line : Files.readAllLines(Path.of(args[1]))) {
                read(line.split("\t"), args[0].equals("read-text"));
            }
        }
    }

    private static void write() throws Exception {
        for (String text : new String[] {"192.0.2.1", "fe80::1:2", "::"}) {
            Gid gid = Gid.parse(text);
            print(gid);
            for (Transport transport : Transport.values()) {
                print(QueuePairAddress.of(transport, 0xfffe, gid, 0xabcdef, 0xfedcba)
                        .mtu(4096)
                        .servedReads(200)
                        .queueKey(0x8001_0203));
            }
        }
        print(QueuePairAddress.ofGroup(Gid.parse("ff0e::7"), 0xc001));
        print(QueuePairAddress.parse("rc,gid=v2/192.0.2.1,lid=0,qp=17,psn=5,mtu=1024,reads=1,key=11111111"));
        print(TaggedAddress.parse("[2001:db8::1]:65535/fedcba9876543210"));
        try (EndpointGroup group = EndpointGroup.open();
                var tagged = group.openTagged(new InetSocketAddress("localhost", 0));
                var listener = group.listen(0);
                var endpoint = group.connect("localhost", listener.port());
                var readable = group.pool().allocateShared(5000, Access.REMOTE_READ);
                var writable = group.pool().allocateShared(64, Access.REMOTE_WRITE, Access.REMOTE_ATOMIC)) {
            print(tagged.address());
            print(endpoint.share(readable));
            print(endpoint.share(writable));
        }
    }

    private static void read(String[] fields, boolean fromText) {
        byte[] bytes = HEX.parseHex(fields[1]);
        String text = fields[2];
        switch (fields[0]) {
            case "Gid" -> print(fromText ? Gid.parse(text) : Gid.of(bytes));
            case "QueuePairAddress" ->
                print(fromText ? QueuePairAddress.parse(text) : QueuePairAddress.fromBytes(bytes));
            case "TaggedAddress" -> print(fromText ? TaggedAddress.parse(text) : TaggedAddress.fromBytes(bytes));
            case "RemoteBuffer" -> print(RemoteBuffer.fromBytes(bytes));
            default -> throw new IllegalArgumentException(fields[0]);
        }
    }

    /** Prints the device that the rules give a connection on loopback. */
    private static void route(SocketRules rules) throws Exception {
        RdmaSockets sockets = RdmaSockets.withTcpFallback().rules(rules).connectTimeout(Duration.ofMinutes(1));
        InetAddress host = InetAddress.getByName("127.0.0.1");
        try (ServerSocket server = sockets.serverSocketFactory().createServerSocket(0, 1, host);
                Socket client = sockets.socketFactory().createSocket(host, server.getLocalPort())) {
            System.out.println(RdmaSockets.deviceOf(client).orElse("TCP"));
        }
    }

    private static void print(Gid gid) {
        print(gid, gid.toBytes());
    }

    private static void print(TaggedAddress address) {
        print(address, address.toBytes());
    }

    private static void print(QueuePairAddress address) {
        print(
                address,
                address.toBytes(),
                address.transport(),
                address.lid(),
                address.gid(),
                address.number(),
                address.firstSequence(),
                address.mtu(),
                address.servedReads(),
                address.queueKey());
    }

    private static void print(RemoteBuffer token) {
        print(
                token,
                token.toBytes(),
                token.length(),
                token.allows(Access.REMOTE_READ),
                token.allows(Access.REMOTE_WRITE),
                token.allows(Access.REMOTE_ATOMIC));
    }

    private static void print(Object value, byte[] bytes, Object... properties) {
        System.out.println(String.join(
                "\t",
                value.getClass().getSimpleName(),
                HEX.formatHex(bytes),
                value.toString(),
                Arrays.stream(properties).map(Object::toString).collect(Collectors.joining(" "))));
    }
}
