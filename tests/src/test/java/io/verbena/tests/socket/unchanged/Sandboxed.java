package io.verbena.tests.socket.unchanged;

import java.io.IOException;
import java.net.BindException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketPermission;
import java.nio.ByteBuffer;
import java.nio.channels.Pipe;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.security.Permission;
import java.security.Policy;
import java.security.ProtectionDomain;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Callable;

/** Prints what sockets do under a policy that allows this program nothing else, and forbids one action at a time. */
@SuppressWarnings("removal")
public final class Sandboxed {
    private static volatile String forbidden = "nothing";

    private Sandboxed() {}

    public static void main(String[] args) throws Exception {
        ProtectionDomain own = Sandboxed.class.getProtectionDomain();
        Policy.setPolicy(new Policy() {
            @Override
            public boolean implies(ProtectionDomain domain, Permission asked) {
                return domain != own
                        || (asked instanceof SocketPermission
                                && !asked.getActions().startsWith(forbidden));
            }
        });
        System.setSecurityManager(new SecurityManager());
        useAPortTwiceAndTransfer();
        for (String action : new String[] {"nothing", "connect", "listen", "accept", "resolve"}) {
            for (String name : calls(null).keySet()) {
                forbidden = "nothing";
                var server = ServerSocketChannel.open().bind(new InetSocketAddress(0));
                Callable<?> call = calls(server).get(name);
                try (server;
                        var waiting = new Socket(
                                InetAddress.getLoopbackAddress(),
                                server.socket().getLocalPort())) {
                    forbidden = action;
                    Object result = call.call();
                    System.out.printf(
                            "%s, %s: %s%n", action, name, result instanceof Boolean ? result : waiting.isConnected());
                } catch (SecurityException e) {
                    System.out.printf("%s, %s: forbidden%n", action, name);
                }
            }
        }
    }

    /** What the library sets up on its first transfer and its first failure must need no further permission. */
    private static void useAPortTwiceAndTransfer() throws IOException {
        try (var server = ServerSocketChannel.open().bind(new InetSocketAddress(0));
                var client = SocketChannel.open(addressOf(server));
                var accepted = server.accept();
                var second = ServerSocketChannel.open()) {
            client.write(ByteBuffer.allocateDirect(1));
            System.out.println("a channel reads: " + accepted.read(ByteBuffer.allocateDirect(1)));
            second.bind(server.getLocalAddress());
        } catch (BindException e) {
            System.out.println("a port that is in use: refused");
        }
    }

    private static InetSocketAddress addressOf(ServerSocketChannel server) {
        return new InetSocketAddress(
                InetAddress.getLoopbackAddress(), server.socket().getLocalPort());
    }

    private static boolean select(ServerSocketChannel server) throws IOException {
        try (var selector = Selector.open()) {
            Pipe.SourceChannel pipe = Pipe.open().source();
            pipe.configureBlocking(false).register(selector, SelectionKey.OP_READ);
            selector.select(1);
            pipe.close();
            server.configureBlocking(false).register(selector, SelectionKey.OP_ACCEPT);
            return selector.select() == 1;
        }
    }

    private static Map<String, Callable<?>> calls(ServerSocketChannel server) {
        return new TreeMap<>(Map.of(
                "a channel connects", () -> SocketChannel.open(addressOf(server)),
                "a socket connects",
                        () -> new Socket(
                                InetAddress.getLoopbackAddress(),
                                server.socket().getLocalPort()),
                "a selector selects", () -> select(server),
                "a channel binds", () -> SocketChannel.open().bind(null),
                "a server channel binds", () -> ServerSocketChannel.open().bind(null),
                "a server socket binds", () -> new ServerSocket(0),
                "a channel accepts", () -> server.accept(),
                "an adapter accepts", () -> server.socket().accept(),
                "a channel hides its address",
                        () -> ((InetSocketAddress) server.getLocalAddress())
                                .getAddress()
                                .isLoopbackAddress(),
                "an adapter hides its address",
                        () -> server.socket().getInetAddress().isLoopbackAddress()));
    }
}
