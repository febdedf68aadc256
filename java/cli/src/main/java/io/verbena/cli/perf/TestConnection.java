package io.verbena.cli.perf;

import io.verbena.Access;
import io.verbena.AddressHandle;
import io.verbena.Completion;
import io.verbena.CompletionQueue;
import io.verbena.CompletionStatus;
import io.verbena.Connection;
import io.verbena.ConnectionOptions;
import io.verbena.IdleStrategy;
import io.verbena.MemoryRegion;
import io.verbena.PollCompletions;
import io.verbena.PostReceive;
import io.verbena.PostSend;
import io.verbena.ProtectionDomain;
import io.verbena.Provider;
import io.verbena.QueuePair;
import io.verbena.QueuePairAddress;
import io.verbena.QueuePairOptions;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import io.verbena.Transport;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** The verbs objects of one side of a measurement, with its receives kept posted and its sends kept polled. */
final class TestConnection implements AutoCloseable {
    static final Duration TIMEOUT = Duration.ofMinutes(2);
    static final int DEPTH = 512;

    /** Streams are posted, and receives posted again, in lists of this many. */
    static final int LIST = 16;

    /** Streamed messages up to this size each have a buffer of their own, and so can be checked. */
    private static final int MOST_SLOTTED_SIZE = 256;

    /** How long an unreliable message may take before it counts as lost. */
    private static final Duration LOSS_TIMEOUT = Duration.ofSeconds(10);

    private static final int CACHE_LINE = 64;
    private static final int PAGE = 4096;
    private static final Duration SECOND = Duration.ofSeconds(1);

    final Connection connection;
    final int size;
    final MemoryRegion region;
    final QueuePair queuePair;
    final boolean hasSlots;
    final Duration patience;
    final TestParameters plan;

    /** The connection's queue pair. On an unreliable transport it carries nothing, and ours is connected by hand. */
    private final QueuePair anchor;

    private final ProtectionDomain domain;
    private final CompletionQueue sendQueue;
    private final CompletionQueue receiveQueue;
    private final PollCompletions sent;
    private final PollCompletions arrived;
    private final PostReceive[] receives = new PostReceive[DEPTH / LIST];
    private final PostSend signal;
    private final long stride;
    private final long inboxStart;

    private @Nullable AddressHandle peer;
    private long remoteAddress;
    private int remoteKey;
    private int unpolled;
    private int nextArrival;
    private long taken;
    private long reposted;

    TestConnection(Connection connection, TestParameters plan, IdleStrategy idle) throws IOException {
        this.connection = connection;
        this.plan = plan;
        size = plan.size();
        hasSlots = plan.drill() == TestType.SEND_BW && size <= MOST_SLOTTED_SIZE;
        stride = hasSlots ? roundUp(size, CACHE_LINE) : 0;
        inboxStart = roundUp(Math.max(size, stride * DEPTH), PAGE);
        domain = connection.device().createProtectionDomain();
        sendQueue = connection.device().createCompletionQueue(DEPTH);
        receiveQueue = connection.device().createCompletionQueue(DEPTH);
        Access third = plan.drill() == TestType.ATOMIC_LAT ? Access.REMOTE_ATOMIC : Access.REMOTE_READ;
        region = domain.allocate(2 * inboxStart, Access.LOCAL_WRITE, Access.REMOTE_WRITE, third);
        var sizes = QueuePairOptions.defaults()
                .transport(plan.transport())
                .port(connection.devicePort())
                .sendDepth(DEPTH)
                .receiveDepth(DEPTH)
                .sendSegments(1)
                .receiveSegments(1);
        queuePair = domain.createQueuePair(sendQueue, receiveQueue, sizes);
        anchor = plan.isReliable()
                ? queuePair
                : domain.createQueuePair(
                        sendQueue,
                        sizes.transport(Transport.RELIABLE_CONNECTED)
                                .sendDepth(1)
                                .receiveDepth(1));
        patience = plan.isReliable() ? TIMEOUT : LOSS_TIMEOUT;
        sent = sendQueue.preparePoll(LIST).idleStrategy(idle);
        arrived = receiveQueue.preparePoll(4 * LIST).idleStrategy(idle);
        signal = queuePair.prepareSend(SendRequest.send().signaled());
        for (int list = 0; list < receives.length; list++) {
            IntStream slots = IntStream.range(list * LIST, (list + 1) * LIST);
            receives[list] =
                    queuePair.prepareReceive(slots.mapToObj(slot -> ReceiveRequest.into(region, inbox(slot), size))
                            .toList());
            receives[list].execute();
        }
    }

    private static long roundUp(long value, int unit) {
        return (value + unit - 1) / unit * unit;
    }

    /** Connects or accepts. Each side's private data is the plan, where its inbox is, and any address to connect by. */
    void join() throws IOException, InterruptedException {
        ByteBuffer mine =
                plan.write(ByteBuffer.allocate(TestParameters.BYTES + Long.BYTES + Integer.BYTES + QueuePairAddress.BYTES));
        mine.putLong(region.address() + inboxStart).putInt(region.remoteKey());
        if (!plan.isReliable()) {
            mine.put(queuePair.address().toBytes());
        }
        var options = ConnectionOptions.defaults().timeout(TIMEOUT).privateData(mine.array());
        if (connection.state() == Connection.State.RESOLVED) {
            connection.connect(anchor, options);
            meet();
        } else {
            meet();
            connection.accept(anchor, options);
        }
    }

    private void meet() throws IOException {
        ByteBuffer theirs = ByteBuffer.wrap(connection.privateData());
        if (!TestParameters.read(theirs).equals(plan)) {
            throw TestParameters.notPerf();
        }
        remoteAddress = theirs.getLong();
        remoteKey = theirs.getInt();
        if (!plan.isReliable()) {
            byte[] address = new byte[QueuePairAddress.BYTES];
            theirs.get(address);
            if (plan.transport() == Transport.UNRELIABLE_DATAGRAM) {
                peer = queuePair.createAddressHandle(QueuePairAddress.fromBytes(address));
                signal.request(0).to(peer);
            } else {
                queuePair.connect(QueuePairAddress.fromBytes(address));
            }
        }
    }

    long outbox(int slot) {
        return slot * stride;
    }

    long inbox(int slot) {
        return inboxStart + slot * stride;
    }

    /** The drill's request for one slot. Like perftest's, it is inline where that helps an adapter. */
    SendRequest request(int slot) {
        SendRequest request = switch (plan.drill().opcode) {
            case WRITE -> SendRequest.write(region, outbox(slot), size, remoteAddress, remoteKey);
            case READ -> SendRequest.read(region, outbox(slot), size, remoteAddress, remoteKey);
            case FETCH_AND_ADD -> SendRequest.fetchAndAdd(region, outbox(slot), remoteAddress, remoteKey, 1);
            default -> SendRequest.send(region, outbox(slot), size);
        };
        request = peer == null ? request : request.to(peer);
        boolean helps = connection.device().provider() == Provider.IBVERBS
                && plan.drill().runsOn(Transport.UNRELIABLE_CONNECTED);
        return helps && size <= queuePair.inlineSize() ? request.inline() : request;
    }

    /** Writes a message's number at both of its ends, as far as it has room. */
    void stamp(long offset, long number) {
        if (size < Long.BYTES) {
            region.putByte(offset + size - 1, (byte) number);
            return;
        }
        if (size >= 2 * Long.BYTES) {
            region.putLong(offset, number);
        }
        region.putLong(offset + size - Long.BYTES, number);
    }

    boolean isStamped(long offset, long number) {
        if (size < Long.BYTES) {
            return region.getByte(offset + size - 1) == (byte) number;
        }
        return region.getLong(offset + size - Long.BYTES) == number
                && (size < 2 * Long.BYTES || region.getLong(offset) == number);
    }

    /** Posts a list whose last request is signaled. It must fit: see {@link #drainTo}. */
    void post(PostSend list) throws IOException {
        if (list.executeAndPoll(sent) != list.size()) {
            throw new IllegalStateException("The send queue is full.");
        }
        unpolled++;
        countSent();
    }

    /** Waits until no more than {@code most} lists are outstanding. */
    void drainTo(int most) throws IOException, InterruptedException {
        while (unpolled > most) {
            sent.await(TIMEOUT);
            countSent();
        }
    }

    private void countSent() throws IOException {
        for (int i = 0; i < sent.count(); i++) {
            check(sent.completion(i));
        }
        unpolled -= sent.count();
    }

    /** Waits for a message, and checks its length and, if {@code stamped}, its number. */
    void receive(long number, boolean stamped) throws IOException, InterruptedException {
        long offset = inbox((int) (taken & (DEPTH - 1)));
        if (next(patience).length() != size || (stamped && !isStamped(offset, number))) {
            throw new IOException("Message " + number + " arrived wrong.");
        }
    }

    /** Sends a number outside the measurement. */
    void signal(int value) throws IOException, InterruptedException {
        drainTo(0);
        signal.request(0).immediate(value);
        post(signal);
    }

    int awaitSignal(Duration timeout) throws IOException, InterruptedException {
        return next(timeout).immediate();
    }

    private Completion next(Duration timeout) throws IOException, InterruptedException {
        if (nextArrival == arrived.count()) {
            for (; taken - reposted >= LIST; reposted += LIST) {
                receives[(int) (reposted & (DEPTH - 1)) / LIST].execute();
            }
            nextArrival = 0;
            awaitArrival(timeout);
        }
        taken++;
        return check(arrived.completion(nextArrival++));
    }

    /** An unreliable queue pair is not flushed when its peer leaves, so this looks now and then. */
    private void awaitArrival(Duration timeout) throws IOException, InterruptedException {
        for (long seconds = 1; arrived.execute(SECOND) == 0; seconds++) {
            checkPeer(seconds >= timeout.toSeconds());
        }
    }

    void checkPeer(boolean isOverdue) throws IOException {
        if (connection.state() != Connection.State.ESTABLISHED || (isOverdue && plan.isReliable())) {
            throw lostPeer();
        }
        if (isOverdue) {
            throw new IOException("A message was lost, and " + plan.transportName()
                    + " does not repeat any. Use --transport rc on this network.");
        }
    }

    private static Completion check(Completion completion) throws IOException {
        if (!completion.succeeded() && completion.status() == CompletionStatus.FLUSHED) {
            throw lostPeer();
        }
        return completion.check();
    }

    private static IOException lostPeer() {
        return new IOException("Lost the peer: it disconnected, failed, died or stopped answering.");
    }

    @Override
    public void close() {
        queuePair.close();
        anchor.close();
        if (peer != null) {
            peer.close();
        }
        region.close();
        receiveQueue.close();
        sendQueue.close();
        domain.close();
    }
}
