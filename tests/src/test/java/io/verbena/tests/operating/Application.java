package io.verbena.tests.operating;

import io.verbena.EndpointGroup;
import io.verbena.RdmaSockets;
import io.verbena.RpcClient;
import io.verbena.RpcServer;
import io.verbena.examples.Hello;
import io.verbena.examples.Messages;
import io.verbena.examples.sockets.SocketHello;
import java.net.ServerSocket;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import javax.net.SocketFactory;

/** Uses every layer, falls back to TCP, and closes all that it opens. It is loaded with a Verbena of its own. */
public final class Application implements Callable<Void> {
    /** Applications seldom clear their static fields. */
    private static final List<Object> CLOSED = new ArrayList<>();

    @Override
    public Void call() throws Exception {
        Hello.main(new String[0]);
        Messages.main(new String[0]);
        SocketHello.main(new String[0]);
        try (ServerSocket plain = new ServerSocket(0)) {
            SocketFactory sockets = RdmaSockets.withTcpFallback().socketFactory();
            sockets.createSocket("localhost", plain.getLocalPort()).close();
        }
        try (EndpointGroup group = EndpointGroup.open();
                RpcServer server = group.openRpcServer(
                        0,
                        (caller, request) ->
                                CompletableFuture.completedFuture(group.pool().acquire(1)));
                RpcClient client = group.openRpcClient("localhost", server.port())) {
            client.callAsync(ByteBuffer.allocate(1), Duration.ofSeconds(60))
                    .get()
                    .close();
            CLOSED.addAll(List.of(group, server, client));
        }
        return null;
    }
}
