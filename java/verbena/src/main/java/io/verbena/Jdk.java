package io.verbena;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.SocketOption;
import java.nio.channels.NetworkChannel;
import java.nio.channels.spi.SelectorProvider;
import java.util.Set;

/** The JDK's own channels, which stay within reach when another provider is the JVM's default. */
final class Jdk {
    /** The native library must have been loaded. */
    static final SelectorProvider PROVIDER = Native.jdkProvider();

    private Jdk() {}

    /** Returns the options that channels of one kind have. */
    static Set<SocketOption<?>> optionsOf(SocketSettings.Opener<? extends NetworkChannel> opener) {
        try (NetworkChannel channel = opener.open()) {
            return channel.supportedOptions();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
