package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.verbena.Access;
import io.verbena.AddressHandle;
import io.verbena.Completion;
import io.verbena.CompletionChannel;
import io.verbena.CompletionQueue;
import io.verbena.Connection;
import io.verbena.Device;
import io.verbena.MemoryRegion;
import io.verbena.ProtectionDomain;
import io.verbena.QueuePair;
import io.verbena.QueuePairOptions;
import io.verbena.RdmaTimeoutException;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import java.io.IOException;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/** One end of a test's connection, with a region that allows everything. */
final class Side {
    static final int REGION_SIZE = 8192;

    final Device device;
    final ProtectionDomain domain;
    final CompletionQueue sends;
    final CompletionQueue receives;
    final QueuePair queuePair;
    final MemoryRegion region;
    Connection connection;
    private final Rig rig;

    Side(Rig rig, Device device, QueuePairOptions options, @Nullable CompletionChannel channel) throws IOException {
        this.rig = rig;
        this.device = device;
        domain = rig.own(device.createProtectionDomain());
        sends = rig.own(
                channel == null ? device.createCompletionQueue(512) : device.createCompletionQueue(512, channel));
        receives = rig.own(
                channel == null ? device.createCompletionQueue(512) : device.createCompletionQueue(512, channel));
        queuePair = rig.own(domain.createQueuePair(sends, receives, options));
        region = allocate(REGION_SIZE, Rig.ALL_RIGHTS);
    }

    MemoryRegion allocate(long length, Access... rights) throws IOException {
        return rig.own(domain.allocate(length, rights));
    }

    MemoryRegion register(ByteBuffer buffer, Access... rights) throws IOException {
        return rig.own(domain.register(buffer, rights));
    }

    void receive(long id, long offset, int length) throws IOException {
        assertThat(queuePair.postReceive(
                        ReceiveRequest.into(region, offset, length).id(id)))
                .isOne();
    }

    SendRequest send(int length) {
        return SendRequest.send(region, 0, length);
    }

    SendRequest write(MemoryRegion target, long offset, int length) {
        return SendRequest.write(region, 0, length, target.address() + offset, target.remoteKey());
    }

    SendRequest read(MemoryRegion source, long offset, int length) {
        return SendRequest.read(region, 0, length, source.address() + offset, source.remoteKey());
    }

    AddressHandle handleFor(Side peer) throws IOException {
        return rig.own(queuePair.createAddressHandle(peer.queuePair.address()));
    }

    /** Posts a request, signaled, and returns its completion whatever the status. */
    Completion attempt(SendRequest request) throws Exception {
        assertThat(queuePair.postSend(request.signaled())).isOne();
        return sends.await(Rig.PATIENCE);
    }

    Completion perform(SendRequest request) throws Exception {
        return attempt(request).check();
    }

    Completion sent() throws Exception {
        return sends.await(Rig.PATIENCE).check();
    }

    Completion received() throws Exception {
        return receives.await(Rig.PATIENCE).check();
    }

    static void assertQuiet(CompletionQueue queue) {
        assertThatThrownBy(() -> queue.await(Rig.MOMENT)).isInstanceOf(RdmaTimeoutException.class);
    }
}
