package io.verbena;

import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.SocketException;
import java.net.SocketImpl;
import java.net.SocketOption;
import java.net.StandardSocketOptions;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** A {@code ServerSocket} over a {@link Gateway}. */
final class RdmaServerSocketImpl extends BaseSocketImpl {
    private volatile @Nullable Gateway gateway;

    /** A {@code ServerSocket} takes this option, though the channel behind it does not. */
    private volatile int typeOfService;

    RdmaServerSocketImpl(RdmaSockets sockets) {
        super(sockets);
    }

    @Override
    protected void create(boolean isStream) throws IOException {
        gateway = sockets.newGateway(Blocking.AS_SOCKET);
    }

    private Gateway gateway() throws SocketException {
        Gateway current = gateway;
        if (current == null) {
            throw new SocketException("Socket not created");
        }
        return current;
    }

    /** Binding waits for {@link #listen}, which always follows and has the backlog. */
    @Override
    protected void bind(InetAddress host, int number) {
        address = host;
        localport = number;
    }

    @Override
    protected void listen(int backlog) throws IOException {
        try {
            gateway().bind(new InetSocketAddress(address, localport), backlog);
            localport = Objects.requireNonNull(gateway().address()).getPort();
        } catch (IOException e) {
            throw SocketErrors.forSocket(e);
        }
    }

    @Override
    protected void accept(SocketImpl socket) throws IOException {
        if (!(socket instanceof RdmaSocketImpl ours)) {
            super.accept(socket);
            return;
        }
        try {
            ours.adopt(Objects.requireNonNull(gateway().accept(timeoutMillis)));
        } catch (IOException e) {
            throw SocketErrors.forSocket(e);
        }
    }

    @Override
    protected <T> void setOption(SocketOption<T> name, T value) throws IOException {
        if (name.equals(StandardSocketOptions.IP_TOS)) {
            typeOfService = Settings.within((Integer) value, 0, 255, "type of service");
        } else {
            gateway().setOption(name, value);
        }
    }

    @Override
    protected <T> T getOption(SocketOption<T> name) throws IOException {
        return name.equals(StandardSocketOptions.IP_TOS)
                ? name.type().cast(typeOfService)
                : gateway().getOption(name);
    }

    @Override
    protected Set<SocketOption<?>> supportedOptions() {
        return Jdk.serverOptions();
    }

    @Override
    protected void close() {
        Optional.ofNullable(gateway).ifPresent(Gateway::close);
    }
}
