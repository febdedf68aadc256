package io.verbena.agent;

import io.verbena.Provider;
import io.verbena.RdmaSockets;
import io.verbena.RdmaUnavailableException;
import java.io.IOException;
import java.lang.instrument.Instrumentation;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketException;
import java.net.SocketImpl;
import java.net.SocketImplFactory;
import java.nio.channels.spi.SelectorProvider;
import java.util.Optional;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/** {@code java -javaagent:verbena-agent.jar=RULES}: puts an unchanged program's sockets on RDMA. */
public final class Agent {
    private static final String PROVIDER_PROPERTY = "java.nio.channels.spi.SelectorProvider";

    private Agent() {}

    /** The JVM calls this before the program's {@code main}. A failure ends the JVM, with one line that says why. */
    public static void premain(@Nullable String rulesFile, Instrumentation instrumentation) {
        try {
            install(rulesFile, new JdkInternals(instrumentation));
        } catch (IOException | ReflectiveOperationException | IllegalArgumentException | IllegalStateException e) {
            // A throw from here would bury the message under the JVM's own report of a fatal error.
            System.err.println("verbena-agent: "
                    + (e instanceof ReflectiveOperationException
                            ? "This JDK is not one that the agent knows: " + e
                            : e.getMessage()));
            Runtime.getRuntime().halt(1);
        }
    }

    private static void install(@Nullable String rulesFile, JdkInternals internals)
            throws IOException, ReflectiveOperationException {
        internals.enableNativeAccess(RdmaSockets.class.getModule());
        var settings = new AgentSettings(rulesFile);
        try {
            Provider.EMBEDDED.checkAvailable();
        } catch (RdmaUnavailableException e) {
            if (!settings.fallsBack) {
                throw e;
            }
            System.err.println("verbena-agent: Every connection will use TCP. " + e.getMessage());
            return;
        }
        Optional<RdmaSockets> forChannels = settings.socketsFor("com.ibm.nio.rdma.conf");
        Optional<RdmaSockets> forSockets = settings.socketsFor("com.ibm.net.rdma.conf");
        if (forChannels.isPresent()) {
            installProvider(forChannels.get().selectorProvider());
        }
        if (forSockets.isPresent()) {
            installFactories(forSockets.get(), internals);
        }
    }

    private static void installProvider(SelectorProvider provider) {
        String other = System.getProperty(PROVIDER_PROPERTY);
        if (other != null) {
            throw new IllegalStateException("Cannot take over channels: " + PROVIDER_PROPERTY + " is set to " + other
                    + ". Remove that property, or the agent.");
        }
        AgentProvider.chosen = provider;
        System.setProperty(PROVIDER_PROPERTY, AgentProvider.class.getName());
        SelectorProvider installed = SelectorProvider.provider();
        System.clearProperty(PROVIDER_PROPERTY);
        if (!(installed instanceof AgentProvider)) {
            throw new IllegalStateException("Cannot take over channels: the JVM has already chosen "
                    + installed.getClass().getName() + ". Put this agent before any other on the command line.");
        }
    }

    @SuppressWarnings("deprecation") // Nothing else reaches the sockets that a program makes with new.
    private static void installFactories(RdmaSockets sockets, JdkInternals internals)
            throws IOException, ReflectiveOperationException {
        SocketImplFactory direct = sockets.socketImplFactory();
        UnaryOperator<SocketImpl> proxying = internals.socksWrapper();
        try {
            Socket.setSocketImplFactory(
                    () -> usesProxySelector() ? proxying.apply(direct.createSocketImpl()) : direct.createSocketImpl());
            ServerSocket.setSocketFactory(sockets.serverSocketImplFactory());
        } catch (SocketException e) {
            throw new IllegalStateException(
                    "Cannot take over sockets: something else has set their factory. Remove it, or the agent.", e);
        }
    }

    /**
     * Returns whether the socket being created should use the {@code ProxySelector}. Accepted sockets and those for
     * {@code Proxy.NO_PROXY} should not, but the JDK uses one factory for all, so only the caller tells them apart.
     */
    private static boolean usesProxySelector() {
        return StackWalker.getInstance()
                .walk(frames -> frames.dropWhile(frame -> frame.getClassName().startsWith(Agent.class.getName()))
                        .findFirst()
                        .filter(caller -> caller.getClassName().equals(Socket.class.getName())
                                && !caller.getMethodName().equals("<init>"))
                        .isPresent());
    }
}
