package io.verbena;

import java.io.IOException;
import java.net.ProtocolFamily;
import java.net.StandardProtocolFamily;
import java.nio.channels.Channel;
import java.nio.channels.DatagramChannel;
import java.nio.channels.Pipe;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.channels.spi.AbstractSelector;
import java.nio.channels.spi.SelectorProvider;
import org.jspecify.annotations.Nullable;

/** Opens our internet stream channels and selectors, and leaves every other kind to the JDK. */
final class RdmaSelectorProvider extends SelectorProvider {
    private final RdmaSockets sockets;

    RdmaSelectorProvider(RdmaSockets sockets) {
        this.sockets = sockets;
    }

    @Override
    public AbstractSelector openSelector() throws IOException {
        return new RdmaSelector(this, sockets);
    }

    @Override
    public SocketChannel openSocketChannel() throws IOException {
        return new RdmaSocketChannel(this, sockets.newConduit(Blocking.AS_CHANNEL), false);
    }

    @Override
    public SocketChannel openSocketChannel(ProtocolFamily family) throws IOException {
        if (!isInternet(family)) {
            return Jdk.PROVIDER.openSocketChannel(family);
        }
        var conduit = new Conduit(sockets, Blocking.AS_CHANNEL, () -> Jdk.PROVIDER.openSocketChannel(family));
        return new RdmaSocketChannel(this, conduit, family.equals(StandardProtocolFamily.INET));
    }

    @Override
    public ServerSocketChannel openServerSocketChannel() throws IOException {
        return new RdmaServerSocketChannel(this, sockets.newGateway(Blocking.AS_CHANNEL));
    }

    @Override
    public ServerSocketChannel openServerSocketChannel(ProtocolFamily family) throws IOException {
        if (!isInternet(family)) {
            return Jdk.PROVIDER.openServerSocketChannel(family);
        }
        return new RdmaServerSocketChannel(
                this, new Gateway(sockets, Blocking.AS_CHANNEL, () -> Jdk.PROVIDER.openServerSocketChannel(family)));
    }

    private static boolean isInternet(ProtocolFamily family) {
        return family.equals(StandardProtocolFamily.INET) || family.equals(StandardProtocolFamily.INET6);
    }

    @Override
    public DatagramChannel openDatagramChannel() throws IOException {
        return Jdk.PROVIDER.openDatagramChannel();
    }

    @Override
    public DatagramChannel openDatagramChannel(ProtocolFamily family) throws IOException {
        return Jdk.PROVIDER.openDatagramChannel(family);
    }

    @Override
    public Pipe openPipe() throws IOException {
        return Jdk.PROVIDER.openPipe();
    }

    @Override
    public @Nullable Channel inheritedChannel() throws IOException {
        return Jdk.PROVIDER.inheritedChannel();
    }
}
