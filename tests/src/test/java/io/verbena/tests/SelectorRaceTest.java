package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;

import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** A race for which the JDK's selector is no oracle, so it stands outside {@link SelectorContractTest}. */
class SelectorRaceTest {
    @RegisterExtension
    final Rig rig = new Rig();

    @Test
    void registeringSucceedsThoughAnotherThreadCancelsTheNewKeyAtOnce() throws Exception {
        Selector selector = rig.own(Sockets.RDMA.provider().openSelector());
        SocketChannel channel = Sockets.RDMA.channels(rig).client();
        channel.configureBlocking(false);
        var isOver = new AtomicBoolean();
        var canceller = Rig.inBackground(() -> {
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

        Rig.resultOf(canceller);
        assertThat(selector.keys()).isEmpty();
    }
}
