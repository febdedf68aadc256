package io.verbena.internal.socket.nio;

import io.verbena.internal.socket.BlockingStyle;
import io.verbena.internal.socket.JdkChannels;
import io.verbena.internal.socket.ServerSocketCore;
import io.verbena.internal.socket.SocketContext;
import io.verbena.internal.socket.SocketCore;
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

/** Opens Verbena's internet stream channels and selectors, and leaves every other kind to the JDK. */
public final class RdmaSelectorProvider extends SelectorProvider {
    private final SocketContext context;

    public RdmaSelectorProvider(SocketContext context) {
        this.context = context;
    }

    @Override
    public AbstractSelector openSelector() throws IOException {
        return new RdmaSelector(this, context);
    }

    @Override
    public SocketChannel openSocketChannel() throws IOException {
        return new RdmaSocketChannel(this, context.newSocket(BlockingStyle.AS_CHANNEL), false);
    }

    @Override
    public SocketChannel openSocketChannel(ProtocolFamily family) throws IOException {
        if (!isInternet(family)) {
            return JdkChannels.PROVIDER.openSocketChannel(family);
        }
        var core =
                new SocketCore(context, BlockingStyle.AS_CHANNEL, () -> JdkChannels.PROVIDER.openSocketChannel(family));
        return new RdmaSocketChannel(this, core, family.equals(StandardProtocolFamily.INET));
    }

    @Override
    public ServerSocketChannel openServerSocketChannel() throws IOException {
        return new RdmaServerSocketChannel(this, context.newServerSocket(BlockingStyle.AS_CHANNEL));
    }

    @Override
    public ServerSocketChannel openServerSocketChannel(ProtocolFamily family) throws IOException {
        if (!isInternet(family)) {
            return JdkChannels.PROVIDER.openServerSocketChannel(family);
        }
        return new RdmaServerSocketChannel(
                this,
                new ServerSocketCore(
                        context, BlockingStyle.AS_CHANNEL, () -> JdkChannels.PROVIDER.openServerSocketChannel(family)));
    }

    private static boolean isInternet(ProtocolFamily family) {
        return family.equals(StandardProtocolFamily.INET) || family.equals(StandardProtocolFamily.INET6);
    }

    @Override
    public DatagramChannel openDatagramChannel() throws IOException {
        return JdkChannels.PROVIDER.openDatagramChannel();
    }

    @Override
    public DatagramChannel openDatagramChannel(ProtocolFamily family) throws IOException {
        return JdkChannels.PROVIDER.openDatagramChannel(family);
    }

    @Override
    public Pipe openPipe() throws IOException {
        return JdkChannels.PROVIDER.openPipe();
    }

    @Override
    public @Nullable Channel inheritedChannel() throws IOException {
        return JdkChannels.PROVIDER.inheritedChannel();
    }
}
