package io.verbena.cli.perf;

import io.verbena.Opcode;
import io.verbena.PostSend;
import java.io.IOException;
import java.lang.invoke.VarHandle;

/** The ping-pongs of the latency tests. Every request is signaled, and every completion is polled. */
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

    private static void sendNumbered(TestConnection link, PostSend post, long number)
            throws IOException, InterruptedException {
        link.writeNumber(link.sendOffset(0), number);
        link.post(post);
        link.drainTo(TestConnection.LIST_LENGTH);
    }

    private record Sends(TestConnection link, PostSend post) implements PingPongSide {
        @Override
        public void send(long number) throws IOException, InterruptedException {
            sendNumbered(link, post, number);
        }

        @Override
        public void receive(long number) throws IOException, InterruptedException {
            link.receive(number, true);
        }
    }

    /** An RDMA write produces no completion at its target, so each side polls its own memory. */
    private record Writes(TestConnection link, PostSend post) implements PingPongSide {
        private static final int POLLS_PER_YIELD = 1 << 12;

        @Override
        public void send(long number) throws IOException, InterruptedException {
            sendNumbered(link, post, number);
        }

        @Override
        public void receive(long number) throws IOException, InterruptedException {
            if (!pollMemory(number)) {
                pollMemoryYielding(number);
            }
        }

        private boolean pollMemory(long number) {
            long receiveOffset = link.receiveOffset(0);
            for (int poll = 0; poll < POLLS_PER_YIELD; poll++) {
                if (link.hasNumber(receiveOffset, number)) {
                    return true;
                }
                VarHandle.acquireFence();
            }
            return false;
        }

        @SuppressWarnings("ThreadPriorityCheck")
        private void pollMemoryYielding(long number) throws IOException, InterruptedException {
            long start = System.nanoTime();
            link.drainTo(0);
            while (!pollMemory(number)) {
                link.checkPeer(System.nanoTime() - start > link.messageTimeout.toNanos());
                Thread.yield();
            }
        }
    }

    /** An RDMA read is a whole round trip, so its completion counts as the reply. */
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

    /** A fetch-and-add is a whole round trip too. Each must return one more than the one before it. */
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
            if (link.region.getLong(link.sendOffset(0)) != expected++) {
                throw new IOException("Atomic " + number + " fetched a wrong value.");
            }
        }
    }
}
