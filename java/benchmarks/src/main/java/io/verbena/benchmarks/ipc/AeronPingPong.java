package io.verbena.benchmarks.ipc;

import io.aeron.Aeron;
import io.aeron.ExclusivePublication;
import io.aeron.FragmentAssembler;
import io.aeron.Image;
import io.aeron.Subscription;
import io.aeron.driver.MediaDriver;
import io.aeron.driver.ThreadingMode;
import io.aeron.logbuffer.FragmentHandler;
import io.verbena.cli.perf.PingPongSide;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import org.agrona.concurrent.SleepingMillisIdleStrategy;
import org.agrona.concurrent.UnsafeBuffer;
import org.jspecify.annotations.Nullable;

/**
 * A ping-pong over Aeron IPC, through an exclusive publication. As in the other workloads, each message is copied from
 * one buffer and ends up in another.
 */
@SuppressWarnings("ThreadPriorityCheck")
final class AeronPingPong implements PingPongSide {
    private static final String CHANNEL = "aeron:ipc?term-length=16m|mtu=65504|sparse=false";

    private final ExclusivePublication publication;
    private final Subscription subscription;
    private final ByteBuffer sendBuffer;
    private final UnsafeBuffer sendView;
    private final ByteBuffer receiveBuffer;
    private final FragmentHandler handler;
    private @Nullable Image image;
    private boolean arrived;

    AeronPingPong(Aeron aeron, int stream, int size, boolean isClient) {
        publication = aeron.addExclusivePublication(CHANNEL, 2 * stream + (isClient ? 1 : 2));
        subscription = aeron.addSubscription(CHANNEL, 2 * stream + (isClient ? 2 : 1));
        sendBuffer = ByteBuffer.allocateDirect(size);
        sendView = new UnsafeBuffer(sendBuffer);
        receiveBuffer = ByteBuffer.allocateDirect(size);
        var receiveView = new UnsafeBuffer(receiveBuffer);
        handler = new FragmentAssembler((buffer, offset, length, header) -> {
            receiveView.putBytes(0, buffer, offset, length);
            arrived = true;
        });
    }

    /**
     * The ping-pong occupies both cores, so the media driver, which is off the IPC data path, sleeps when it is idle.
     */
    static MediaDriver launchDriver(Path folder) {
        return MediaDriver.launch(new MediaDriver.Context()
                .aeronDirectoryName(folder.toString())
                .threadingMode(ThreadingMode.SHARED)
                .sharedIdleStrategy(new SleepingMillisIdleStrategy(1))
                .dirDeleteOnShutdown(true));
    }

    static Aeron connect(Path folder) {
        return Aeron.connect(new Aeron.Context().aeronDirectoryName(folder.toString()));
    }

    @Override
    public void send(long number) {
        SequenceNumbers.put(sendBuffer, number);
        while (publication.offer(sendView) < 0) {
            Thread.yield();
        }
    }

    @Override
    public void receive(long number) throws IOException {
        while (image == null) {
            Thread.yield();
            image = subscription.isConnected() ? subscription.imageAtIndex(0) : null;
        }
        while (!arrived) {
            image.poll(handler, 1);
        }
        arrived = false;
        SequenceNumbers.check(receiveBuffer, number);
    }
}
