package io.verbena.benchmarks;

import io.verbena.Access;
import io.verbena.CompletionQueue;
import io.verbena.Connection;
import io.verbena.ConnectionOptions;
import io.verbena.Device;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.QueuePairOptions;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.time.Duration;

/** Connections inside one JVM, on the embedded device, whose far ends all complete on one queue. */
final class Hub {
    private static final Duration TIMEOUT = Duration.ofSeconds(30);

    record Pair(QueuePair near, QueuePair far) {}

    final MemoryRegion region;
    final CompletionQueue nearQueue;
    final CompletionQueue farQueue;
    private final ProtectionDomain domain;
    private final Listener listener;

    Hub() throws IOException {
        Device device = Device.open(Device.EMBEDDED);
        domain = device.createProtectionDomain();
        region = domain.allocate(4096, Access.LOCAL_WRITE, Access.REMOTE_WRITE, Access.REMOTE_READ);
        nearQueue = device.createCompletionQueue(1 << 16);
        farQueue = device.createCompletionQueue(1 << 16);
        listener = Listener.bind(new InetSocketAddress(0), device);
    }

    Pair connect() throws IOException, InterruptedException {
        var sizes = QueuePairOptions.defaults().sendDepth(16).receiveDepth(16);
        var pair = new Pair(domain.createQueuePair(nearQueue, sizes), domain.createQueuePair(farQueue, sizes));
        Connection.resolve(listener.address(), TIMEOUT).startConnect(pair.near(), ConnectionOptions.defaults());
        listener.awaitRequest(TIMEOUT).accept(pair.far());
        return pair;
    }
}
