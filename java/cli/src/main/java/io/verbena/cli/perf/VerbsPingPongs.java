package io.verbena.cli.perf;

import io.verbena.Opcode;
import io.verbena.PostSend;
import java.io.IOException;
import java.lang.invoke.VarHandle;

/** The ping-pongs of the latency drills. Every request is signaled, and every completion is polled. */
final class VerbsPingPongs {
    private VerbsPingPongs() {}

    static PingPongSide of(Opcode opcode, TestConnection link) throws IOException {
        PostSend post = link.queuePair.prepareSend(link.request(0).signaled());
        return switch (opcode) {
            case WRITE -> new Writes(link, post);
            case READ -> new Reads(link, post);
            case FETCH_AND_ADD -> new Atomics(link, post);
            default -> new Sends(link, post);
        };
    }

    private static void sendStamped(TestConnection link, PostSend post, long number) throws IOException, InterruptedException {
        link.stamp(link.outbox(0), number);
        link.post(post);
        link.drainTo(TestConnection.LIST);
    }

    private record Sends(TestConnection link, PostSend post) implements PingPongSide {
        @Override
        public void send(long number) throws IOException, InterruptedException {
            sendStamped(link, post, number);
        }

        @Override
        public void receive(long number) throws IOException, InterruptedException {
            link.receive(number, true);
        }
    }

    /** A write makes no completion at its target, so each side watches its own memory. */
    private record Writes(TestConnection link, PostSend post) implements PingPongSide {
        private static final int LOOKS_PER_PAUSE = 1 << 12;

        @Override
        public void send(long number) throws IOException, InterruptedException {
            sendStamped(link, post, number);
        }

        @Override
        public void receive(long number) throws IOException, InterruptedException {
            if (!watch(number)) {
                watchAtLength(number);
            }
        }

        private boolean watch(long number) {
            long inbox = link.inbox(0);
            for (int look = 0; look < LOOKS_PER_PAUSE; look++) {
                if (link.isStamped(inbox, number)) {
                    return true;
                }
                VarHandle.acquireFence();
            }
            return false;
        }

        @SuppressWarnings("ThreadPriorityCheck")
        private void watchAtLength(long number) throws IOException, InterruptedException {
            long start = System.nanoTime();
            link.drainTo(0);
            while (!watch(number)) {
                link.checkPeer(System.nanoTime() - start > link.patience.toNanos());
                Thread.yield();
            }
        }
    }

    /** A read is a round trip by itself. */
    private record Reads(TestConnection link, PostSend post) implements PingPongSide {
        @Override
        public void send(long number) throws IOException {
            link.post(post);
        }

        @Override
        public void receive(long number) throws IOException, InterruptedException {
            link.drainTo(0);
        }
    }

    /** So is an atomic, and each must fetch one more than the last. */
    private static final class Atomics implements PingPongSide {
        private final TestConnection link;
        private final PostSend post;
        private long expected;

        Atomics(TestConnection link, PostSend post) {
            this.link = link;
            this.post = post;
        }

        @Override
        public void send(long number) throws IOException {
            link.post(post);
        }

        @Override
        public void receive(long number) throws IOException, InterruptedException {
            link.drainTo(0);
            if (link.region.getLong(link.outbox(0)) != expected++) {
                throw new IOException("Atomic " + number + " fetched a wrong value.");
            }
        }
    }
}
