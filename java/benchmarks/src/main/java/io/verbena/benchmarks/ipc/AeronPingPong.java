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

/** A ping-pong over Aeron IPC. As with the others, each message is copied from one buffer and ends up in another. */
@SuppressWarnings("ThreadPriorityCheck")
final class AeronPingPong implements PingPongSide {
    private static final String CHANNEL = "aeron:ipc?term-length=16m|mtu=65504|sparse=false";

    private final ExclusivePublication publication;
    private final Subscription subscription;
    private final ByteBuffer outbox;
    private final UnsafeBuffer outboxView;
    private final ByteBuffer inbox;
    private final FragmentHandler handler;
    private @Nullable Image image;
    private boolean arrived;

    AeronPingPong(Aeron aeron, int stream, int size, boolean leads) {
        publication = aeron.addExclusivePublication(CHANNEL, 2 * stream + (leads ? 1 : 2));
        subscription = aeron.addSubscription(CHANNEL, 2 * stream + (leads ? 2 : 1));
        outbox = ByteBuffer.allocateDirect(size);
        outboxView = new UnsafeBuffer(outbox);
        inbox = ByteBuffer.allocateDirect(size);
        var inboxView = new UnsafeBuffer(inbox);
        handler = new FragmentAssembler((buffer, offset, length, header) -> {
            inboxView.putBytes(0, buffer, offset, length);
            arrived = true;
        });
    }

    /** Both cores are taken, so the driver, which is off the IPC data path, sleeps between its rounds. */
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
        SequenceNumbers.put(outbox, number);
        while (publication.offer(outboxView) < 0) {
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
        SequenceNumbers.check(inbox, number);
    }
}
