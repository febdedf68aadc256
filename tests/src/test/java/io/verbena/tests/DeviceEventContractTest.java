package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.CompletionQueue;
import io.verbena.Device;
import io.verbena.DeviceEvent;
import io.verbena.EventSubscription;
import io.verbena.QueuePair;
import io.verbena.QueuePairAttributes;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.List;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

class DeviceEventContractTest {
    @RegisterExtension
    final Rig rig = new Rig();

    private CompletionQueue overrun() throws Exception {
        Side side = rig.side();
        CompletionQueue tiny = rig.own(side.device.createCompletionQueue(1));
        QueuePair queuePair = rig.own(side.domain.createQueuePair(tiny));
        for (int i = 0; i < tiny.capacity() + 1; i++) {
            queuePair.postReceive(ReceiveRequest.empty());
        }
        queuePair.modify(QueuePair.State.ERROR, QueuePairAttributes.none());
        return tiny;
    }

    @Test
    void everyListenerHearsOfAnOverrun() throws Exception {
        List<Rig.Events> listeners = List.of(rig.events(), rig.events());

        CompletionQueue tiny = overrun();

        for (Rig.Events events : listeners) {
            assertThat(events.await(DeviceEvent.Type.COMPLETION_QUEUE_OVERRUN).concerns(tiny))
                    .isTrue();
        }
    }

    @Test
    void aBadKeyRaisesAnEventAtTheTargetExceptOnSoftRoce() throws Exception {
        Rig.Events events = rig.events();
        Rig.Pair pair = rig.pair();

        pair.client().attempt(SendRequest.read(pair.client().region, 0, 8, 0, 99));

        if (Rig.IN_LAB) {
            events.assertNone(DeviceEvent.Type.ACCESS_VIOLATION);
        } else {
            assertThat(events.await(DeviceEvent.Type.ACCESS_VIOLATION).concerns(pair.server().queuePair))
                    .isTrue();
        }
    }

    @Test
    void aListenerThatThrowsHearsTheNextEventAndAClosedOneEndsItsThread() throws Exception {
        var heard = new LinkedBlockingQueue<Thread>();
        var reported = new LinkedBlockingQueue<Throwable>();
        EventSubscription subscription = rig.own(rig.device().onEvent(event -> {
            Thread.currentThread().setUncaughtExceptionHandler((thread, thrown) -> reported.add(thrown));
            heard.add(Thread.currentThread());
            throw new IllegalStateException("from the listener");
        }));

        overrun();
        overrun();

        Rig.eventually(() -> reported.size() >= 2);
        assertThat(reported).allMatch(thrown -> thrown.getMessage().equals("from the listener"));
        subscription.close();
        Rig.eventually(() -> !heard.element().isAlive());
    }

    /**
     * Each class loader has its own copy of the library, and on an RDMA device any of them may be the one to read an
     * event.
     */
    @Test
    void anotherCopyOfTheLibraryTakesNoEventAway() throws Exception {
        URL jar = Device.class.getProtectionDomain().getCodeSource().getLocation();
        try (var loader = new URLClassLoader(new URL[] {jar}, ClassLoader.getPlatformClassLoader())) {
            loader.loadClass(Device.class.getName())
                    .getMethod("open", String.class)
                    .invoke(null, Rig.DEVICE);
            Rig.Events events = rig.events();

            for (int round = 0; round < 12; round++) {
                CompletionQueue tiny = overrun();
                Rig.eventually(() -> events.arrived.stream().anyMatch(event -> event.concerns(tiny)));
            }
        }
    }
}
