package io.verbena.tests.socket;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.SocketKind;
import io.verbena.tests.support.Testbed;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** A race in which the JDK's selector cannot serve as the reference, so it is not in {@link SelectorContractTest}. */
class SelectorRaceTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    @Test
    void registeringSucceedsThoughAnotherThreadCancelsTheNewKeyAtOnce() throws Exception {
        Selector selector = testbed.own(SocketKind.RDMA.provider().openSelector());
        SocketChannel channel = SocketKind.RDMA.channels(testbed).client();
        channel.configureBlocking(false);
        var isOver = new AtomicBoolean();
        var canceller = Testbed.inBackground(() -> {
            while (!isOver.get()) {
                selector.keys().forEach(SelectionKey::cancel);
            }
            return null;
        });

        try {
            for (int round = 0; round < 20_000; round++) {
                SelectionKey key = channel.register(selector, SelectionKey.OP_READ);
                key.cancel();
                // The other thread's cancel may still be under way.
                while (channel.isRegistered()) {
                    assertThat(selector.selectNow()).isZero();
                }
            }
        } finally {
            isOver.set(true);
        }

        Testbed.resultOf(canceller);
        assertThat(selector.keys()).isEmpty();
    }
}
