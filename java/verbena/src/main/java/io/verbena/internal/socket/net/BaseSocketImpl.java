package io.verbena.internal.socket.net;

import io.verbena.internal.socket.SocketContext;
import io.verbena.internal.socket.SocketErrors;
import io.verbena.internal.util.Settings;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.net.SocketException;
import java.net.SocketImpl;
import java.net.SocketOption;
import java.net.StandardSocketOptions;
import java.util.Map;

/** What the two kinds of {@code SocketImpl} share: the numbered options, and refusing the other kind's calls. */
abstract class BaseSocketImpl extends SocketImpl {
    private static final Map<Integer, SocketOption<?>> BY_NUMBER = Map.of(
            TCP_NODELAY, StandardSocketOptions.TCP_NODELAY,
            SO_REUSEADDR, StandardSocketOptions.SO_REUSEADDR,
            SO_REUSEPORT, StandardSocketOptions.SO_REUSEPORT,
            IP_TOS, StandardSocketOptions.IP_TOS,
            SO_LINGER, StandardSocketOptions.SO_LINGER,
            SO_SNDBUF, StandardSocketOptions.SO_SNDBUF,
            SO_RCVBUF, StandardSocketOptions.SO_RCVBUF,
            SO_KEEPALIVE, StandardSocketOptions.SO_KEEPALIVE);

    final SocketContext context;
    volatile int timeoutMillis;

    BaseSocketImpl(SocketContext context) {
        this.context = context;
    }

    @Override
    public void setOption(int number, Object value) throws SocketException {
        if (number == SO_TIMEOUT) {
            timeoutMillis = Settings.atLeast((Integer) value, 0, "timeout");
        } else {
            // A linger time that is off is given as false.
            set(numbered(number), number == SO_LINGER && value instanceof Boolean ? Integer.valueOf(-1) : value);
        }
    }

    private <T> void set(SocketOption<T> option, Object value) throws SocketException {
        SocketErrors.asSocket(() -> {
            setOption(option, option.type().cast(value));
            return this;
        });
    }

    @Override
    public Object getOption(int number) throws SocketException {
        return number == SO_TIMEOUT ? (Object) timeoutMillis : SocketErrors.asSocket(() -> getOption(numbered(number)));
    }

    private static SocketOption<?> numbered(int number) throws SocketException {
        SocketOption<?> option = BY_NUMBER.get(number);
        if (option == null) {
            throw new SocketException("Unknown option " + number);
        }
        return option;
    }

    private static SocketException wrongKind() {
        return new SocketException(
                "This SocketImpl is of the wrong kind. Give Socket the socketImplFactory() of RdmaSockets, and"
                        + " ServerSocket its serverSocketImplFactory().");
    }

    @Override
    protected void connect(String host, int port) throws IOException {
        connect(new InetSocketAddress(host, port), timeoutMillis);
    }

    @Override
    protected void connect(InetAddress host, int port) throws IOException {
        connect(new InetSocketAddress(host, port), timeoutMillis);
    }

    @Override
    protected void connect(SocketAddress remote, int timeout) throws IOException {
        throw wrongKind();
    }

    @Override
    protected void listen(int backlog) throws IOException {
        throw wrongKind();
    }

    @Override
    protected void accept(SocketImpl socket) throws IOException {
        throw wrongKind();
    }

    @Override
    protected InputStream getInputStream() throws IOException {
        throw wrongKind();
    }

    @Override
    protected OutputStream getOutputStream() throws IOException {
        throw wrongKind();
    }

    @Override
    protected int available() throws IOException {
        throw wrongKind();
    }

    @Override
    protected void sendUrgentData(int data) throws IOException {
        throw wrongKind();
    }
}
