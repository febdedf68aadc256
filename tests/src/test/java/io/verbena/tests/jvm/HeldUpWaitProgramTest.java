package io.verbena.tests.jvm;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.LeasedBuffer;
import io.verbena.Listener;
import io.verbena.RdmaTimeoutException;
import io.verbena.TaggedEndpoint;
import io.verbena.tests.support.EndpointPair;
import io.verbena.tests.support.SocketKind;
import io.verbena.tests.support.Testbed;
import java.net.InetSocketAddress;
import java.net.SocketTimeoutException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Waits that another thread holds up. It takes seconds, so it is named as a ProgramTest, which runs only once. */
class HeldUpWaitProgramTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    private static CompletableFuture<Void> blockTheThreadOf(EndpointGroup group) throws Exception {
        EndpointListener listener = EndpointPair.listen(group);
        var isBlocked = new CompletableFuture<Void>();
        var release = new CompletableFuture<Void>();
        listener.acceptAsync().whenComplete((none, closed) -> {
            isBlocked.complete(null);
            release.join();
        });
        listener.close();
        Testbed.resultOf(isBlocked);
        return release;
    }

    @Test
    void closeAndConnectGiveUpOnAGroupWhoseThreadIsBlocked() throws Exception {
        EndpointGroup group = EndpointPair.group(testbed, EndpointPair.options().connectTimeout(Testbed.SHORT_WAIT));
        TaggedEndpoint endpoint = group.openTagged(new InetSocketAddress(Testbed.HOST, 0));
        CompletableFuture<Void> release = blockTheThreadOf(group);
        try {
            Listener neverAccepting = testbed.listener();
            Future<?> connecting = Testbed.inBackground(() -> group.connect(neverAccepting.address()));
            Testbed.assertRefused(endpoint::close, RdmaTimeoutException.class, "is held up", "executor");
            EndpointPair.assertFails(connecting, RdmaTimeoutException.class, "is held up", "executor");
        } finally {
            release.complete(null);
        }
    }

    /** The poll hands both messages to their receives, which can then no longer be withdrawn. */
    @ParameterizedTest
    @ValueSource(ints = {8, 100_000})
    void anInterruptedReceiveGetsItsMessageThoughTheGroupsThreadIsBlocked(int length) throws Exception {
        EndpointGroup group = EndpointPair.group(testbed, EndpointPair.options());
        EndpointPair pair = EndpointPair.join(EndpointPair.group(testbed, EndpointPair.options()), group);
        CompletableFuture<Void> release = blockTheThreadOf(group);
        CompletableFuture<LeasedBuffer> later;
        try {
            var receive = SocketKind.blocked(() -> pair.server().receive(Testbed.HOUR));
            later = pair.server().receiveAsync();
            pair.client().sendAsync(Testbed.randomBytes(length));
            pair.client().sendAsync(new byte[] {7});
            Testbed.eventually(() -> !pair.server().tryReceive(LeasedBuffer.holder())
                    && pair.server().counters().messagesReceived() == 2);

            receive.thread().interrupt();

            assertThat(EndpointPair.take(receive.result())).isEqualTo(Testbed.randomBytes(length));
            assertThat(later).as("stages run on the group's thread only").isNotDone();
        } finally {
            release.complete(null);
        }
        assertThat(EndpointPair.take(Testbed.resultOf(later))).containsExactly(7);
    }

    /** The second read queues until 1.9 s. Its time ends at about 2.1 s, or at 3.9 s if it were to start again. */
    @Test
    void aReadsTimeoutRunsWhileItQueuesBehindAnother() throws Exception {
        var pair = SocketKind.RDMA.sockets(testbed);
        pair.client().setSoTimeout(1900);
        SocketKind.blocked(pair.client().getInputStream()::read);
        pair.client().setSoTimeout(2000);
        var second = SocketKind.blocked(pair.client().getInputStream()::read);

        Thread.sleep(3300);
        pair.server().getOutputStream().write(1);

        second.assertFailsWith(SocketTimeoutException.class);
    }

    @Test
    void aStageThatJoinsAnotherFutureOfItsGroupIsRefused() throws Exception {
        EndpointPair pair = EndpointPair.open(testbed, EndpointPair.options());
        var stage = pair.server().receiveAsync().thenAccept(message -> {
            message.close();
            pair.server().receiveAsync().join();
        });

        pair.client().send(new byte[1], Testbed.TIMEOUT);

        EndpointPair.assertFails(stage, IllegalStateException.class, "would wait for itself");
    }
}
