package io.verbena.tests.verbs;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.CompletionQueue;
import io.verbena.Device;
import io.verbena.DeviceEvent;
import io.verbena.EventSubscription;
import io.verbena.QueuePair;
import io.verbena.QueuePairAttributes;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import io.verbena.tests.support.Side;
import io.verbena.tests.support.Testbed;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.List;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

class DeviceEventContractTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    private CompletionQueue overrun() throws Exception {
        Side side = testbed.side();
        CompletionQueue tiny = testbed.own(side.device.createCompletionQueue(1));
        QueuePair queuePair = testbed.own(side.domain.createQueuePair(tiny));
        for (int i = 0; i < tiny.capacity() + 1; i++) {
            queuePair.postReceive(ReceiveRequest.empty());
        }
        queuePair.modify(QueuePair.State.ERROR, QueuePairAttributes.none());
        return tiny;
    }

    @Test
    void everyListenerHearsOfAnOverrun() throws Exception {
        List<Testbed.Events> listeners = List.of(testbed.events(), testbed.events());

        CompletionQueue tiny = overrun();

        for (Testbed.Events events : listeners) {
            assertThat(events.await(DeviceEvent.Type.COMPLETION_QUEUE_OVERRUN).concerns(tiny))
                    .isTrue();
        }
    }

    @Test
    void aBadKeyRaisesAnEventAtTheTargetExceptOnSoftRoce() throws Exception {
        Testbed.Events events = testbed.events();
        Testbed.Pair pair = testbed.pair();

        pair.client().attempt(SendRequest.read(pair.client().region, 0, 8, 0, 99));

        if (Testbed.IN_LAB) {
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
        EventSubscription subscription = testbed.own(testbed.device().onEvent(event -> {
            Thread.currentThread().setUncaughtExceptionHandler((thread, thrown) -> reported.add(thrown));
            heard.add(Thread.currentThread());
            throw new IllegalStateException("from the listener");
        }));

        overrun();
        overrun();

        Testbed.eventually(() -> reported.size() >= 2);
        assertThat(reported).allMatch(thrown -> thrown.getMessage().equals("from the listener"));
        subscription.close();
        Testbed.eventually(() -> !heard.element().isAlive());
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
                    .invoke(null, Testbed.DEVICE);
            Testbed.Events events = testbed.events();

            for (int round = 0; round < 12; round++) {
                CompletionQueue tiny = overrun();
                Testbed.eventually(() -> events.arrived.stream().anyMatch(event -> event.concerns(tiny)));
            }
        }
    }
}
