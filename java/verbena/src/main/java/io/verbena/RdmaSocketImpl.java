package io.verbena;

import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.net.SocketException;
import java.net.SocketOption;
import java.net.SocketTimeoutException;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** A {@code Socket} over a {@link Conduit}. */
final class RdmaSocketImpl extends BaseSocketImpl implements SocketStreams {
    private volatile @Nullable Conduit conduit;

    RdmaSocketImpl(RdmaSockets sockets) {
        super(sockets);
    }

    @Override
    protected void create(boolean isStream) throws IOException {
        if (!isStream) {
            throw new SocketException("Cannot make a Socket for datagrams. Use DatagramSocket.");
        }
        conduit = sockets.newConduit(Blocking.AS_SOCKET);
    }

    void adopt(Conduit accepted) {
        SocketErrors.closeQuietly(conduit);
        conduit = accepted;
        noteAddresses(accepted.dialer);
    }

    private void noteAddresses(Dialer dialer) {
        Optional.ofNullable(dialer.localAddress()).ifPresent(local -> localport = local.getPort());
        Optional.ofNullable(dialer.remoteAddress()).ifPresent(remote -> {
            address = remote.getAddress();
            port = remote.getPort();
        });
    }

    private Conduit conduit() throws SocketException {
        Conduit current = conduit;
        if (current == null) {
            throw new SocketException("Socket not created");
        }
        return current;
    }

    @Override
    protected void bind(InetAddress host, int number) throws IOException {
        Dialer dialer = conduit().dialer;
        SocketErrors.asSocket(() -> {
            dialer.bind(new InetSocketAddress(host, number));
            return dialer;
        });
        noteAddresses(dialer);
    }

    @Override
    protected void connect(SocketAddress remote, int timeout) throws IOException {
        InetSocketAddress peer = SocketErrors.checkedForSocket(remote);
        try {
            conduit().connect(peer, timeout);
            noteAddresses(conduit().dialer);
        } catch (IOException e) {
            close();
            boolean isInterrupt = e instanceof InterruptedIOException && !(e instanceof SocketTimeoutException);
            throw isInterrupt ? new SocketException(e.getMessage()) : SocketErrors.forSocket(e);
        }
    }

    @Override
    public int read(byte[] target, int offset, int length) throws IOException {
        try {
            return conduit().read(target, offset, length, timeoutMillis);
        } catch (IOException e) {
            throw SocketErrors.forSocket(e);
        }
    }

    @Override
    public void write(byte[] source, int offset, int length) throws IOException {
        try {
            conduit().write(source, offset, length);
        } catch (IOException e) {
            throw SocketErrors.forSocket(e);
        }
    }

    @Override
    public int unread() throws IOException {
        return SocketErrors.asSocket(conduit()::available);
    }

    @Override
    protected int available() throws IOException {
        return unread();
    }

    @Override
    protected InputStream getInputStream() {
        return SocketStreams.input(this, this::close);
    }

    @Override
    protected OutputStream getOutputStream() {
        return SocketStreams.output(this, this::close);
    }

    @Override
    protected void shutdownInput() throws IOException {
        shutdown(true);
    }

    @Override
    protected void shutdownOutput() throws IOException {
        shutdown(false);
    }

    private void shutdown(boolean reads) throws IOException {
        try {
            conduit().shutdown(reads);
        } catch (IOException e) {
            throw SocketErrors.forSocket(e);
        }
    }

    @Override
    protected boolean supportsUrgentData() {
        return true;
    }

    @Override
    protected void sendUrgentData(int data) throws IOException {
        conduit().dialer.sendUrgentData(data);
    }

    @Override
    public void setOption(int number, Object value) throws SocketException {
        if (number == SO_OOBINLINE) {
            SocketErrors.asSocket(conduit().dialer::tcpSocket).setOOBInline((Boolean) value);
        } else {
            super.setOption(number, value);
        }
    }

    @Override
    public Object getOption(int number) throws SocketException {
        return switch (number) {
            case SO_OOBINLINE ->
                SocketErrors.asSocket(conduit().dialer::tcpSocket).getOOBInline();
            case SO_BINDADDR ->
                Objects.requireNonNullElseGet(conduit().dialer.localAddress(), () -> new InetSocketAddress(0))
                        .getAddress();
            default -> super.getOption(number);
        };
    }

    @Override
    protected <T> void setOption(SocketOption<T> name, T value) throws IOException {
        conduit().dialer.setOption(name, value);
    }

    @Override
    protected <T> T getOption(SocketOption<T> name) throws IOException {
        return conduit().dialer.getOption(name);
    }

    @Override
    protected Set<SocketOption<?>> supportedOptions() {
        return Jdk.clientOptions();
    }

    @Override
    protected void close() throws IOException {
        Conduit current = conduit;
        if (current != null) {
            current.close();
        }
    }
}
