package io.verbena.internal.socket.net;

import io.verbena.internal.socket.SocketContext;
import io.verbena.internal.socket.SocketErrors;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketException;
import java.util.Objects;
import javax.net.ServerSocketFactory;
import javax.net.SocketFactory;
import org.jspecify.annotations.Nullable;

/** The {@code javax.net} factories. */
public final class SocketFactories {
    private SocketFactories() {}

    private static Socket unconnected(SocketContext context) throws SocketException {
        return new Socket(new RdmaSocketImpl(context)) {};
    }

    /** Makes clients. */
    public static final class Clients extends SocketFactory {
        private final SocketContext context;

        public Clients(SocketContext context) {
            this.context = context;
        }

        @Override
        public Socket createSocket() throws IOException {
            return unconnected(context);
        }

        @Override
        public Socket createSocket(String host, int port) throws IOException {
            return createSocket(InetAddress.getByName(host), port);
        }

        @Override
        public Socket createSocket(InetAddress host, int port) throws IOException {
            return connected(new InetSocketAddress(Objects.requireNonNull(host), port), null);
        }

        @Override
        public Socket createSocket(String host, int port, @Nullable InetAddress localHost, int localPort)
                throws IOException {
            return createSocket(InetAddress.getByName(host), port, localHost, localPort);
        }

        @Override
        public Socket createSocket(InetAddress host, int port, @Nullable InetAddress localHost, int localPort)
                throws IOException {
            return connected(
                    new InetSocketAddress(Objects.requireNonNull(host), port),
                    new InetSocketAddress(localHost, localPort));
        }

        private Socket connected(InetSocketAddress remote, @Nullable InetSocketAddress local) throws IOException {
            Socket socket = createSocket();
            try {
                if (local != null) {
                    socket.bind(local);
                }
                socket.connect(remote);
                return socket;
            } catch (IOException | RuntimeException e) {
                SocketErrors.closeQuietly(socket);
                throw e;
            }
        }
    }

    /** Makes servers. */
    public static final class Servers extends ServerSocketFactory {
        private final SocketContext context;

        public Servers(SocketContext context) {
            this.context = context;
        }

        @Override
        public ServerSocket createServerSocket() {
            return new ServerSocket(new RdmaServerSocketImpl(context)) {
                @Override
                public Socket accept() throws IOException {
                    if (isClosed() || !isBound()) {
                        throw new SocketException(isClosed() ? "Socket is closed" : "Socket is not bound yet");
                    }
                    Socket socket = unconnected(context);
                    implAccept(socket);
                    return socket;
                }
            };
        }

        @Override
        public ServerSocket createServerSocket(int port) throws IOException {
            return createServerSocket(port, 0);
        }

        @Override
        public ServerSocket createServerSocket(int port, int backlog) throws IOException {
            return createServerSocket(port, backlog, null);
        }

        @Override
        public ServerSocket createServerSocket(int port, int backlog, @Nullable InetAddress host) throws IOException {
            ServerSocket server = createServerSocket();
            try {
                server.bind(new InetSocketAddress(host, port), backlog);
                return server;
            } catch (IOException | RuntimeException e) {
                SocketErrors.closeQuietly(server);
                throw e;
            }
        }
    }
}
