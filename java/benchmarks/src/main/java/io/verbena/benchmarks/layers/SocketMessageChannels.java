package io.verbena.benchmarks.layers;

import io.verbena.Device;
import io.verbena.RdmaSockets;
import java.io.DataInputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.OutputStream;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketAddress;
import java.net.StandardProtocolFamily;
import java.net.StandardSocketOptions;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.channels.spi.SelectorProvider;
import java.nio.file.Files;
import javax.net.ServerSocketFactory;
import javax.net.SocketFactory;
import org.jspecify.annotations.Nullable;

/**
 * Runs the same code on Verbena's sockets and the JDK's. A {@code Socket} transfers arrays, and a {@code SocketChannel}
 * transfers direct buffers.
 */
final class SocketMessageChannels {
    private SocketMessageChannels() {}

    private static boolean is(MessageChannel.Kind kind, String word) {
        return kind.name().contains(word);
    }

    static MessageChannel accept(MessageChannel.Kind kind, int size, MessageChannel.Announcer announcer)
            throws IOException {
        RdmaSockets rdma = RdmaSockets.withoutTcpFallback();
        if (is(kind, "SOCKET")) {
            ServerSocketFactory factory =
                    is(kind, "RDMA") ? rdma.serverSocketFactory() : ServerSocketFactory.getDefault();
            try (ServerSocket server = factory.createServerSocket(0)) {
                announcer.announce("" + server.getLocalPort());
                return new OverSocket(server.accept(), size);
            }
        }
        SelectorProvider provider = is(kind, "RDMA") ? rdma.selectorProvider() : SelectorProvider.provider();
        try (ServerSocketChannel server = kind.isUnix()
                ? provider.openServerSocketChannel(StandardProtocolFamily.UNIX)
                : provider.openServerSocketChannel()) {
            SocketAddress address = server.bind(null).getLocalAddress();
            announcer.announce(
                    kind.isUnix() ? address.toString() : "" + server.socket().getLocalPort());
            var channel = new OverChannel(kind, server.accept(), size);
            if (address instanceof UnixDomainSocketAddress unix) {
                Files.delete(unix.getPath());
            }
            return channel;
        }
    }

    static MessageChannel connect(MessageChannel.Kind kind, int size, SocketAddress address, @Nullable Device device)
            throws IOException {
        RdmaSockets rdma = device == null
                ? RdmaSockets.withoutTcpFallback()
                : RdmaSockets.withoutTcpFallback().device(device);
        if (is(kind, "SOCKET")) {
            Socket socket = (is(kind, "RDMA") ? rdma.socketFactory() : SocketFactory.getDefault()).createSocket();
            socket.connect(address);
            return new OverSocket(socket, size);
        }
        if (!is(kind, "RDMA")) {
            return new OverChannel(kind, SocketChannel.open(address), size);
        }
        SocketChannel channel = rdma.selectorProvider().openSocketChannel();
        channel.connect(address);
        return new OverChannel(kind, channel, size);
    }

    private static final class OverSocket implements MessageChannel {
        private final ByteBuffer message;
        private final byte[] bytes;
        private final DataInputStream in;
        private final OutputStream out;

        OverSocket(Socket socket, int size) throws IOException {
            socket.setTcpNoDelay(true);
            bytes = new byte[size];
            message = ByteBuffer.wrap(bytes);
            in = new DataInputStream(socket.getInputStream());
            out = socket.getOutputStream();
        }

        @Override
        public void send(long number) throws IOException {
            message.putLong(0, number);
            out.write(bytes);
        }

        @Override
        public long receive() throws IOException {
            in.readFully(bytes);
            return message.getLong(0);
        }

        @Override
        public void close() throws IOException {
            out.close();
        }
    }

    private static final class OverChannel implements MessageChannel {
        private final SocketChannel channel;
        private final ByteBuffer message;
        private final @Nullable SelectionKey key;

        OverChannel(Kind kind, SocketChannel channel, int size) throws IOException {
            this.channel = channel;
            if (!kind.isUnix()) {
                channel.setOption(StandardSocketOptions.TCP_NODELAY, true);
            }
            channel.configureBlocking(is(kind, "BLOCKING"));
            key = is(kind, "SELECTOR") ? channel.register(channel.provider().openSelector(), 0) : null;
            message = ByteBuffer.allocateDirect(size);
        }

        private void await(int operation) throws IOException {
            if (key != null) {
                key.interestOps(operation).selector().select(ready -> {});
            }
        }

        @Override
        public void send(long number) throws IOException {
            channel.write(message.clear().putLong(0, number));
            while (message.hasRemaining()) {
                await(SelectionKey.OP_WRITE);
                channel.write(message);
            }
        }

        @Override
        public long receive() throws IOException {
            for (message.clear(); message.hasRemaining(); ) {
                await(SelectionKey.OP_READ);
                if (channel.read(message) < 0) {
                    throw new EOFException("Lost the peer.");
                }
            }
            return message.getLong(0);
        }

        @Override
        public void close() throws IOException {
            channel.close();
            if (key != null) {
                key.selector().close();
            }
        }
    }
}
