package io.verbena.examples.endpoints;

import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.LeasedBuffer;
import io.verbena.examples.support.Flags;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Collections;
import java.util.Deque;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/**
 * Remote procedure calls that share one endpoint. Each carries an id, so many threads can each have many in flight, and
 * replies may come in any order. The one procedure squares a number.
 */
public final class Rpc {
    private static final String USAGE = """
        rpc serve [-p PORT]
               rpc call HOST [-p PORT] [-t THREADS] [-n CALLS]
               rpc [-a ADDRESS] [-t THREADS] [-n CALLS]     both sides in one JVM\
        """;
    private static final Duration TIMEOUT = Duration.ofSeconds(30);
    private static final int IN_FLIGHT_PER_THREAD = 64;
    private static final int ID = 0;
    private static final int VALUE = 8;

    public static void main(String[] args) throws Exception {
        var flags = new Flags(args, USAGE, 2);
        flags.require(
                flags.is("serve", 0) || flags.is("call", 1) || flags.host().isEmpty());
        int threads = flags.number('t', 8, 1, 1024);
        int calls = flags.number('n', 20_000, 1, Integer.MAX_VALUE);
        if (flags.is("call", 1)) {
            runClient(flags.operand(1), flags.port(7482), threads, calls);
            return;
        }
        try (EndpointGroup group = EndpointGroup.open();
                EndpointListener listener = group.listen(flags.port(flags.is("serve", 0) ? 7482 : 0))) {
            CompletableFuture<Void> serving = MessageServer.serve(listener, client -> {}, Rpc::answer);
            if (flags.is("serve", 0)) {
                System.out.println("Serving on port " + listener.port());
                serving.get();
            } else {
                runClient(flags.text('a', "localhost"), listener.port(), threads, calls);
            }
        }
    }

    /** The request's own buffer becomes the reply. */
    @SuppressWarnings("FutureReturnValueIgnored") // A client that has gone fails its next receive.
    private static void answer(Endpoint client, LeasedBuffer request) {
        long value = request.getLong(VALUE);
        client.sendAsync(request.putLong(VALUE, value * value));
    }

    /** Matches replies to calls by their ids. It is thread-safe. */
    @SuppressWarnings("FutureReturnValueIgnored") // A failed send means a failed connection, which the receive reports.
    private static final class Client {
        private final Endpoint server;
        private final Map<Long, CompletableFuture<Long>> waiting = new ConcurrentHashMap<>();
        private final AtomicLong ids = new AtomicLong();
        private volatile @Nullable Throwable failure;

        Client(Endpoint server) {
            this.server = server;
        }

        void listen() {
            server.receiveAsync()
                    .thenAccept(reply -> {
                        try (reply) {
                            Objects.requireNonNull(waiting.remove(reply.getLong(ID)), "a reply to no call")
                                    .complete(reply.getLong(VALUE));
                        }
                        listen();
                    })
                    .whenComplete((unused, cause) -> failAll(cause));
        }

        CompletableFuture<Long> square(long value) throws IOException, InterruptedException {
            long id = ids.incrementAndGet();
            var result = new CompletableFuture<Long>();
            LeasedBuffer request = server.group().pool().acquire(2 * Long.BYTES, TIMEOUT);
            waiting.put(id, result);
            server.sendAsync(request.putLong(ID, id).putLong(VALUE, value));
            failAll(failure);
            return result;
        }

        private void failAll(@Nullable Throwable cause) {
            if (cause != null) {
                failure = cause;
                waiting.values().forEach(result -> result.completeExceptionally(cause));
            }
        }
    }

    private static void runClient(String host, int port, int threads, int calls) throws Exception {
        ExecutorService callers = Executors.newFixedThreadPool(threads);
        try (EndpointGroup group = EndpointGroup.open();
                Endpoint server = group.connect(host, port)) {
            var client = new Client(server);
            client.listen();
            long start = System.nanoTime();
            Callable<Long> caller = () -> call(client, calls);
            long checked = 0;
            for (Future<Long> outcome : callers.invokeAll(Collections.nCopies(threads, caller))) {
                checked += outcome.get();
            }
            System.out.printf(
                    Locale.ROOT,
                    "%d calls from %d threads checked on %s: %,.0f a second%n",
                    checked,
                    threads,
                    server.deviceName(),
                    checked * 1e9 / (System.nanoTime() - start));
        } catch (ExecutionException e) {
            Throwable cause = e;
            while (cause.getCause() != null) {
                cause = cause.getCause();
            }
            throw new IOException(
                    "A call failed. " + Objects.requireNonNullElse(cause.getMessage(), "No reply came."), e);
        } finally {
            callers.shutdownNow();
        }
    }

    /** Returns how many replies were right. */
    private static long call(Client client, int calls) throws Exception {
        Deque<CompletableFuture<Long>> inFlight = new ArrayDeque<>();
        long checked = 0;
        for (long sent = 0; checked < calls; checked++) {
            while (sent < calls && inFlight.size() < IN_FLIGHT_PER_THREAD) {
                inFlight.add(client.square(sent++));
            }
            if (inFlight.remove().get(TIMEOUT.toSeconds(), TimeUnit.SECONDS) != checked * checked) {
                throw new IOException("The reply to call " + checked + " is wrong.");
            }
        }
        return checked;
    }
}
