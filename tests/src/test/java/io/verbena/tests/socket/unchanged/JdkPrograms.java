package io.verbena.tests.socket.unchanged;

import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Proxy;
import java.net.ProxySelector;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketAddress;
import java.net.StandardProtocolFamily;
import java.net.URI;
import java.net.UnixDomainSocketAddress;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.ByteBuffer;
import java.nio.channels.DatagramChannel;
import java.nio.channels.Pipe;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.List;
import javax.net.ssl.SSLServerSocketFactory;
import javax.net.ssl.SSLSocketFactory;

/** Echoes through the JDK's own classes. */
final class JdkPrograms {
    private JdkPrograms() {}

    private static void echo(Socket socket) throws IOException {
        socket.getOutputStream().write(socket.getInputStream().readNBytes(UnchangedPrograms.SIZE));
    }

    private static void echoOnce(ServerSocket server) throws IOException {
        server.bind(UnchangedPrograms.ANY_PORT);
        UnchangedPrograms.inBackground(() -> {
            try (server;
                    Socket socket = server.accept()) {
                echo(socket);
                return socket.getInputStream().read();
            }
        });
    }

    private static byte[] call(Socket socket, SocketAddress address) throws IOException {
        try (socket) {
            socket.connect(address);
            socket.getOutputStream().write(UnchangedPrograms.PAYLOAD);
            return socket.getInputStream().readNBytes(UnchangedPrograms.SIZE);
        }
    }

    private static byte[] roundTrip(ServerSocket server, Socket client) throws IOException {
        echoOnce(server);
        return call(client, server.getLocalSocketAddress());
    }

    static byte[] sockets() throws IOException {
        return roundTrip(new ServerSocket(), new Socket());
    }

    static byte[] channels() throws IOException {
        return roundTrip(
                ServerSocketChannel.open().socket(), SocketChannel.open().socket());
    }

    /** The key store is named by the usual system properties. */
    static byte[] tls() throws IOException {
        return roundTrip(
                SSLServerSocketFactory.getDefault().createServerSocket(),
                SSLSocketFactory.getDefault().createSocket());
    }

    static byte[] http() throws Exception {
        HttpServer server = HttpServer.create(UnchangedPrograms.ANY_PORT, 0);
        server.createContext("/", exchange -> {
            byte[] body = exchange.getRequestBody().readAllBytes();
            exchange.sendResponseHeaders(200, body.length);
            exchange.getResponseBody().write(body);
            exchange.close();
        });
        server.start();
        var request = HttpRequest.newBuilder(
                        URI.create("http://127.0.0.1:" + server.getAddress().getPort()))
                .POST(HttpRequest.BodyPublishers.ofByteArray(UnchangedPrograms.PAYLOAD));
        return HttpClient.newHttpClient()
                .send(request.build(), HttpResponse.BodyHandlers.ofByteArray())
                .body();
    }

    /** Only a SOCKS proxy can answer for port 1, and a socket that asks for no proxy must not come to it. */
    static byte[] proxy() throws IOException {
        ProxySelector usual = ProxySelector.getDefault();
        try (var socks = new ServerSocket()) {
            socks.bind(UnchangedPrograms.ANY_PORT);
            UnchangedPrograms.inBackground(() -> {
                Socket socket = socks.accept();
                InputStream input = socket.getInputStream();
                input.skipNBytes(input.readNBytes(2)[1]);
                socket.getOutputStream().write(new byte[] {5, 0});
                input.skipNBytes(10);
                socket.getOutputStream().write(new byte[] {5, 0, 0, 1, 0, 0, 0, 0, 0, 0});
                echo(socket);
                return input.read();
            });
            ProxySelector.setDefault(new ProxySelector() {
                @Override
                public List<Proxy> select(URI uri) {
                    return List.of(new Proxy(Proxy.Type.SOCKS, socks.getLocalSocketAddress()));
                }

                @Override
                public void connectFailed(URI uri, SocketAddress address, IOException cause) {
                    throw new UncheckedIOException(cause);
                }
            });
            byte[] direct = roundTrip(new ServerSocket(), new Socket(Proxy.NO_PROXY));
            byte[] proxied = call(new Socket(), new InetSocketAddress(InetAddress.getLoopbackAddress(), 1));
            return Arrays.equals(direct, proxied) ? proxied : new byte[0];
        } finally {
            ProxySelector.setDefault(usual);
        }
    }

    /** The payload's start goes through a pipe, a datagram and a Unix socket. */
    static byte[] otherChannels() throws IOException {
        ByteBuffer piece = ByteBuffer.allocate(100).put(UnchangedPrograms.PAYLOAD, 0, 100);
        Pipe pipe = Pipe.open();
        DatagramChannel datagrams = DatagramChannel.open().bind(UnchangedPrograms.ANY_PORT);
        ServerSocketChannel unix =
                ServerSocketChannel.open(StandardProtocolFamily.UNIX).bind(null);

        pipe.sink().write(piece.flip());
        pipe.source().read(piece.clear());
        datagrams.send(piece.flip(), datagrams.getLocalAddress());
        datagrams.receive(piece.clear());
        SocketChannel.open(unix.getLocalAddress()).write(piece.flip());
        unix.accept().read(piece.clear());

        Files.delete(((UnixDomainSocketAddress) unix.getLocalAddress()).getPath());
        return ByteBuffer.allocate(UnchangedPrograms.SIZE)
                .put(piece.flip())
                .put(UnchangedPrograms.PAYLOAD, 100, UnchangedPrograms.SIZE - 100)
                .array();
    }
}
