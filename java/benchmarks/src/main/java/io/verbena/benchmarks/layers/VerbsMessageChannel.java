package io.verbena.benchmarks.layers;

import io.verbena.Access;
import io.verbena.CompletionQueue;
import io.verbena.Connection;
import io.verbena.Device;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.PollCompletions;
import io.verbena.PostReceive;
import io.verbena.PostSend;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.QueuePairOptions;
import io.verbena.ReceiveRequest;
import io.verbena.RouteOptions;
import io.verbena.SendRequest;
import java.io.IOException;
import java.net.InetSocketAddress;
import org.jspecify.annotations.Nullable;

/** Verbs sends and receives, through stateful calls or their one-shot forms. All receives share one buffer. */
final class VerbsMessageChannel implements MessageChannel {
    private static final int DEPTH = 128;
    private static final int SENDS_PER_SIGNAL = DEPTH / 4;

    private final boolean isStateful;
    private final int size;
    private final Connection connection;
    private final ProtectionDomain domain;
    private final CompletionQueue sends;
    private final CompletionQueue receives;
    private final QueuePair queuePair;
    private final MemoryRegion region;
    private final PostSend unsignaledSend;
    private final PostSend signaledSend;
    private final PostReceive postReceive;
    private final PollCompletions pollSends;
    private final PollCompletions pollReceives;
    private long sent;

    private VerbsMessageChannel(boolean isStateful, int size, Connection connection) throws IOException {
        this.isStateful = isStateful;
        this.size = size;
        this.connection = connection;
        domain = connection.device().createProtectionDomain();
        sends = connection.device().createCompletionQueue(DEPTH);
        receives = connection.device().createCompletionQueue(DEPTH);
        queuePair = domain.createQueuePair(
                sends, receives, QueuePairOptions.defaults().sendDepth(DEPTH).receiveDepth(DEPTH));
        region = domain.allocate(2L * size, Access.LOCAL_WRITE);
        unsignaledSend = queuePair.prepareSend(SendRequest.send(region, 0, size));
        signaledSend = queuePair.prepareSend(SendRequest.send(region, 0, size).signaled());
        postReceive = queuePair.prepareReceive(ReceiveRequest.into(region, size, size));
        pollSends = sends.preparePoll(1);
        pollReceives = receives.preparePoll(1);
        for (int i = 0; i < DEPTH; i++) {
            postReceive.execute();
        }
    }

    static MessageChannel accept(boolean isStateful, int size, Announcer announcer)
            throws IOException, InterruptedException {
        try (Listener listener = Listener.bind(0)) {
            announcer.announce("" + listener.port());
            var channel = new VerbsMessageChannel(isStateful, size, listener.awaitRequest(TIMEOUT));
            channel.connection.accept(channel.queuePair);
            return channel;
        }
    }

    static MessageChannel connect(boolean isStateful, int size, InetSocketAddress address, @Nullable Device device)
            throws IOException, InterruptedException {
        RouteOptions route = device == null
                ? RouteOptions.defaults()
                : RouteOptions.defaults().device(device);
        var channel = new VerbsMessageChannel(isStateful, size, Connection.resolve(address, route));
        channel.connection.connect(channel.queuePair);
        return channel;
    }

    @Override
    public void send(long number) throws IOException, InterruptedException {
        boolean isSignaled = ++sent % SENDS_PER_SIGNAL == 0;
        boolean mustPoll = isSignaled && sent > SENDS_PER_SIGNAL;
        region.putLong(0, number);
        if (isStateful) {
            (isSignaled ? signaledSend : unsignaledSend).execute();
            if (mustPoll) {
                pollSends.await(TIMEOUT);
                pollSends.completion(0).check();
            }
        } else {
            SendRequest request = SendRequest.send(region, 0, size);
            queuePair.postSend(isSignaled ? request.signaled() : request);
            if (mustPoll) {
                sends.await(TIMEOUT).check();
            }
        }
    }

    @Override
    public long receive() throws IOException, InterruptedException {
        if (isStateful) {
            pollReceives.await(TIMEOUT);
            pollReceives.completion(0).check();
            postReceive.execute();
        } else {
            receives.await(TIMEOUT).check();
            queuePair.postReceive(ReceiveRequest.into(region, size, size));
        }
        return region.getLong(size);
    }

    @Override
    public void close() {
        connection.close();
        queuePair.close();
        sends.close();
        receives.close();
        region.close();
        domain.close();
    }
}
