package io.verbena.examples.endpoints;

import io.verbena.Endpoint;
import io.verbena.EndpointListener;
import io.verbena.LeasedBuffer;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/** Serves any number of clients on their group's one thread. */
final class MessageServer {
    /** It must not block. The message is closed afterwards, unless it has been sent on. */
    interface Handler {
        void handle(Endpoint client, LeasedBuffer message);
    }

    private MessageServer() {}

    /** Greets each client, and hands over its messages until it leaves. The future ends with the listener. */
    static CompletableFuture<Void> serve(EndpointListener listener, Consumer<Endpoint> greeting, Handler handler) {
        var ended = new CompletableFuture<Void>();
        accept(
                listener,
                client -> {
                    greeting.accept(client);
                    receive(client, handler);
                },
                ended);
        return ended;
    }

    @SuppressWarnings("FutureReturnValueIgnored") // Each stage handles its own failure.
    private static void accept(EndpointListener listener, Consumer<Endpoint> welcome, CompletableFuture<Void> ended) {
        listener.acceptAsync().whenComplete((client, failure) -> {
            if (failure != null) {
                ended.completeExceptionally(failure);
            } else {
                accept(listener, welcome, ended);
                welcome.accept(client);
            }
        });
    }

    @SuppressWarnings("FutureReturnValueIgnored")
    private static void receive(Endpoint client, Handler handler) {
        client.receiveAsync()
                .thenAccept(message -> {
                    try (message) {
                        handler.handle(client, message);
                    }
                    receive(client, handler);
                })
                .whenComplete((unused, failure) -> {
                    if (failure != null) {
                        client.closeAsync();
                    }
                });
    }
}
