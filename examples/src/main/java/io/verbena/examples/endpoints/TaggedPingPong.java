package io.verbena.examples.endpoints;

import io.verbena.EndpointGroup;
import io.verbena.LeasedBuffer;
import io.verbena.Peer;
import io.verbena.RdmaException;
import io.verbena.TaggedEndpoint;
import io.verbena.examples.support.Flags;
import java.io.IOException;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.Locale;
import java.util.concurrent.FutureTask;

/** A ping-pong of tagged messages. The server answers any peer, and neither side connects or accepts. */
public final class TaggedPingPong {
    private static final String USAGE = """
        tagged-pingpong serve [-p PORT]
               tagged-pingpong call HOST [-p PORT] [-n ROUNDS] [-s SIZE]
               tagged-pingpong [-a ADDRESS] [-n ROUNDS] [-s SIZE]     both sides in one JVM\
        """;
    private static final Duration TIMEOUT = Duration.ofSeconds(30);

    /** A tag's upper 32 bits are the kind of message, and its lower 32 bits are the round. */
    private static final long KIND = -1L << Integer.SIZE;

    private static final long PING = 1L << Integer.SIZE;
    private static final long PONG = 2L << Integer.SIZE;

    public static void main(String[] args) throws Exception {
        var flags = new Flags(args, USAGE, 2);
        flags.require(
                flags.is("serve", 0) || flags.is("call", 1) || flags.host().isEmpty());
        int rounds = flags.number('n', 100_000, 1, Integer.MAX_VALUE);
        int size = flags.number('s', 64, Long.BYTES, 1 << 28);
        if (flags.is("call", 1)) {
            call(flags.operand(1), flags.port(7483), rounds, size);
            return;
        }
        try (EndpointGroup group = EndpointGroup.open();
                TaggedEndpoint endpoint = group.openTagged(flags.port(flags.is("serve", 0) ? 7483 : 0))) {
            if (flags.is("serve", 0)) {
                System.out.println("Serving on port " + endpoint.port());
                answer(endpoint, Long.MAX_VALUE);
            } else {
                var server = new FutureTask<>(() -> answer(endpoint, rounds));
                new Thread(server).start();
                call(flags.text('a', "localhost"), endpoint.port(), rounds, size);
                server.get();
            }
        }
    }

    private static long answer(TaggedEndpoint endpoint, long count) throws IOException, InterruptedException {
        for (long answered = 0; answered < count; answered++) {
            LeasedBuffer ping = endpoint.receive(Peer.ANY, PING, KIND, ChronoUnit.FOREVER.getDuration());
            try (ping) {
                endpoint.send(ping.source(), PONG | (ping.tag() & ~KIND), ping, TIMEOUT);
            } catch (RdmaException e) {
                System.err.println("Lost a caller. " + e.getMessage());
            }
        }
        return count;
    }

    private static void call(String host, int port, int rounds, int size) throws IOException, InterruptedException {
        try (EndpointGroup group = EndpointGroup.open();
                TaggedEndpoint endpoint = group.openTagged(0)) {
            Peer server = endpoint.insert(host, port);
            long start = System.nanoTime();
            for (int round = 0; round < rounds; round++) {
                try (LeasedBuffer ping = group.pool().acquire(size, TIMEOUT)) {
                    endpoint.send(server, PING | round, ping.putLong(size - Long.BYTES, round), TIMEOUT);
                }
                try (LeasedBuffer pong = endpoint.receive(server, PONG | round, TaggedEndpoint.EXACT_TAG, TIMEOUT)) {
                    if (pong.length() != size || pong.getLong(size - Long.BYTES) != round) {
                        throw new IOException("Round " + round + " came back wrong.");
                    }
                }
            }
            System.out.printf(
                    Locale.ROOT,
                    "%d rounds of %d bytes checked: %,d ns each%n",
                    rounds,
                    size,
                    (System.nanoTime() - start) / rounds);
        }
    }
}
