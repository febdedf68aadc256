package io.verbena.examples.endpoints;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.verbena.Access;
import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.LeasedBuffer;
import io.verbena.RdmaException;
import io.verbena.RemoteBuffer;
import io.verbena.examples.support.Flags;
import java.io.IOException;
import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.IntFunction;

/** A key-value store. A put is a message; a get is one RDMA read of the server's table, with no server code. */
public final class KvStore {
    private static final String USAGE = """
        kv-store serve [-p PORT]
               kv-store put HOST KEY VALUE [-p PORT]
               kv-store get HOST KEY [-p PORT]
               kv-store [-a ADDRESS] [-n GETS]     races gets against puts in one JVM\
        """;
    private static final Duration TIMEOUT = Duration.ofSeconds(30);
    private static final int TABLE_BYTES = 1024 * KvTable.BUCKET;

    public static void main(String[] args) throws Exception {
        var flags = new Flags(args, USAGE, 4);
        try (EndpointGroup group = EndpointGroup.open()) {
            if (flags.is("put", 3) || flags.is("get", 2)) {
                try (var client = new Client(group.connect(flags.operand(1), flags.port(7480)))) {
                    if (flags.is("put", 3)) {
                        client.put(flags.operand(2), flags.operand(3));
                    } else {
                        System.out.println(client.get(flags.operand(2))
                                .orElseThrow(() -> new IOException("There is no such key.")));
                    }
                }
                return;
            }
            flags.require(flags.is("serve", 0) || flags.host().isEmpty());
            try (LeasedBuffer table = group.pool().allocateShared(TABLE_BYTES, Access.REMOTE_READ);
                    EndpointListener listener = group.listen(flags.port(flags.is("serve", 0) ? 7480 : 0))) {
                CompletableFuture<Void> serving = MessageServer.serve(
                        listener,
                        client -> sendTableToken(client, table),
                        (client, entry) -> store(client, entry.toByteArray(), table));
                if (flags.is("serve", 0)) {
                    System.out.println("Serving on port " + listener.port());
                    serving.get();
                } else {
                    runConcurrently(
                            flags.text('a', "localhost"),
                            listener.port(),
                            flags.number('n', 100_000, 1, Integer.MAX_VALUE));
                }
            }
        }
    }

    @SuppressWarnings("FutureReturnValueIgnored") // A client that has gone fails its next receive.
    private static void sendTableToken(Endpoint client, LeasedBuffer table) {
        try {
            client.sendAsync(client.share(table).toBytes());
        } catch (RdmaException e) {
            client.closeAsync();
        }
    }

    @SuppressWarnings("FutureReturnValueIgnored")
    private static void store(Endpoint client, byte[] entry, LeasedBuffer table) {
        byte[] key = entry.length <= KvTable.SLOT ? KvTable.keyAt(entry, 0) : null;
        int slot = -1;
        if (key != null) {
            long start = KvTable.bucketOf(key, table.length());
            byte[] bucket = new byte[KvTable.BUCKET];
            table.get(start, bucket);
            slot = KvTable.find(bucket, key).slot();
            if (slot >= 0) {
                table.put(start + slot, entry);
            }
        }
        client.sendAsync(new byte[] {(byte) (slot >= 0 ? 1 : 0)});
    }

    /** A client of the store, for one thread at a time. */
    private static final class Client implements AutoCloseable {
        private final Endpoint server;
        private final RemoteBuffer table;
        private final LeasedBuffer bucket;
        private long rereads;

        Client(Endpoint server) throws IOException, InterruptedException {
            this.server = server;
            try (LeasedBuffer token = server.receive(TIMEOUT)) {
                table = RemoteBuffer.readFrom(token, 0);
            }
            bucket = server.group().pool().acquire(KvTable.BUCKET);
        }

        void put(String key, String value) throws IOException, InterruptedException {
            server.send(KvTable.entry(key.getBytes(UTF_8), value.getBytes(UTF_8)), TIMEOUT);
            try (LeasedBuffer reply = server.receive(TIMEOUT)) {
                if (reply.getByte(0) == 0) {
                    throw new IOException("The key's bucket is full. This store does not grow.");
                }
            }
        }

        Optional<String> get(String key) throws IOException, InterruptedException {
            byte[] name = key.getBytes(UTF_8);
            for (long deadline = System.nanoTime() + TIMEOUT.toNanos(); deadline - System.nanoTime() > 0; rereads++) {
                server.read(table, KvTable.bucketOf(name, table.length()), bucket, TIMEOUT);
                KvTable.Lookup found = KvTable.find(bucket.toByteArray(), name);
                if (!found.isTorn()) {
                    return Optional.ofNullable(found.value()).map(value -> new String(value, UTF_8));
                }
            }
            throw new IOException("The server stopped in the middle of a put.");
        }

        @Override
        public void close() throws IOException {
            bucket.close();
            server.close();
        }
    }

    /**
     * Runs gets against concurrent puts. Each value is one letter, repeated a number of times that depends on the
     * letter, so a torn value can be recognised.
     */
    private static void runConcurrently(String host, int port, int gets) throws Exception {
        IntFunction<String> valueOf = letter -> Character.toString(letter).repeat(letter * 4);
        try (EndpointGroup writers = EndpointGroup.open();
                EndpointGroup readers = EndpointGroup.open();
                var writer = new Client(writers.connect(host, port));
                var reader = new Client(readers.connect(host, port))) {
            var isDone = new AtomicBoolean();
            writer.put("key", valueOf.apply('a'));
            var puts = new FutureTask<>(() -> {
                int count = 1;
                for (; !isDone.get(); count++) {
                    writer.put("key", valueOf.apply('a' + count % 26));
                }
                return count;
            });
            new Thread(puts).start();
            try {
                for (int i = 0; i < gets; i++) {
                    String value = reader.get("key").orElseThrow();
                    if (!value.equals(valueOf.apply(value.charAt(0)))) {
                        throw new IOException("A get returned a torn value: " + value);
                    }
                }
            } finally {
                isDone.set(true);
            }
            System.out.printf(
                    "%d gets checked on %s beside %d puts; %d reads met a put and were repeated%n",
                    gets, reader.server.deviceName(), puts.get(), reader.rereads);
        }
    }
}
