package io.verbena.examples.endpoints;

import io.verbena.Endpoint;
import io.verbena.EndpointListener;
import io.verbena.LeasedBuffer;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/** Accepts any number of clients and receives their messages, all on the endpoint group's own thread. */
final class MessageServer {
    /** Handles one message, and must not block. The message is closed afterwards, unless the handler has sent it. */
    interface Handler {
        void handle(Endpoint client, LeasedBuffer message);
    }

    private MessageServer() {}

    /**
     * Passes each new client to {@code onConnect}, and its messages to the handler until it disconnects. The future
     * fails when the listener closes.
     */
    static CompletableFuture<Void> serve(EndpointListener listener, Consumer<Endpoint> onConnect, Handler handler) {
        var ended = new CompletableFuture<Void>();
        accept(
                listener,
                client -> {
                    onConnect.accept(client);
                    receive(client, handler);
                },
                ended);
        return ended;
    }

    @SuppressWarnings("FutureReturnValueIgnored") // Each stage handles its own failure.
    private static void accept(EndpointListener listener, Consumer<Endpoint> onConnect, CompletableFuture<Void> ended) {
        listener.acceptAsync().whenComplete((client, failure) -> {
            if (failure != null) {
                ended.completeExceptionally(failure);
            } else {
                accept(listener, onConnect, ended);
                onConnect.accept(client);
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
