package io.verbena.tests.fuzz;

import static io.verbena.tests.fuzz.Oracle.Contract.JDK_SOCKETS;
import static io.verbena.tests.fuzz.Oracle.Contract.VERBENA;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.verbena.Device;
import io.verbena.Endpoint;
import io.verbena.LeasedBuffer;
import io.verbena.RdmaException;
import io.verbena.SendRequest;
import io.verbena.tests.support.EndpointPair;
import io.verbena.tests.support.Side;
import io.verbena.tests.support.SocketKind;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.Socket;
import java.net.SocketException;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The fuzzer finds only what its oracle objects to, so the oracle is tested with real exceptions of both kinds. */
class OracleTest {
    private static final String CLOSED = "Cannot poll: the completion queue is closed.";
    private static final String PANIC =
            "Verbena's native library failed: attempt to add with overflow. This is a bug; please report it.";

    @RegisterExtension
    final Testbed testbed = new Testbed();

    private static Throwable thrownBy(ThrowingCallable call) {
        return Objects.requireNonNull(catchThrowable(call), "The call returned.");
    }

    private static void assertPasses(Oracle.Contract contract, Throwable thrown) {
        assertThat(Oracle.objection(thrown, contract)).isEmpty();
    }

    private static void assertFails(Oracle.Contract contract, Throwable thrown, String why) {
        assertThat(Oracle.objection(thrown, contract))
                .as("%s", thrown)
                .get()
                .asString()
                .contains(why);
    }

    /** No call causes an internal fault on demand, so this gives one the stack of a real native error. */
    private <T extends Throwable> T fromNativeCode(T thrown) throws IOException {
        Device device = testbed.device();
        thrown.setStackTrace(thrownBy(() -> device.createCompletionQueue(0)).getStackTrace());
        return thrown;
    }

    @Test
    void documentedAnswersToMisusePass() throws Exception {
        Side side = testbed.side();

        assertPasses(VERBENA, thrownBy(() -> side.device.createCompletionQueue(-1)));
        assertPasses(VERBENA, thrownBy(() -> side.region.getLong(Side.REGION_SIZE)));
        assertPasses(VERBENA, thrownBy(() -> side.region.get(0, new byte[4], 2, 4)));
        assertPasses(VERBENA, thrownBy(() -> side.queuePair.postSend(SendRequest.send(side.region, 0, 8))));
        assertPasses(VERBENA, thrownBy(() -> side.sends.await(Duration.ZERO)));
        assertPasses(VERBENA, thrownBy(() -> LeasedBuffer.holder().getLong(0)));
        side.sends.close();
        assertPasses(VERBENA, thrownBy(() -> side.sends.poll(1)));
    }

    @ParameterizedTest
    @EnumSource(names = {"RDMA", "OURS_ON_TCP"})
    void whatTheJdkRequiresOfASocketPassesOnlyForSockets(SocketKind kind) throws Exception {
        SocketChannel channel = kind.channel(testbed);
        Socket socket = kind.sockets(testbed).client();
        socket.setSoTimeout(1);
        Throwable unconnected = thrownBy(() -> channel.read(ByteBuffer.allocate(1)));

        assertPasses(JDK_SOCKETS, unconnected);
        assertPasses(JDK_SOCKETS, thrownBy(() -> socket.getInputStream().read()));
        socket.close();
        assertPasses(JDK_SOCKETS, thrownBy(socket::getInputStream));
        assertFails(VERBENA, unconnected, "not among the known causes");
    }

    @ParameterizedTest
    @ValueSource(
            strings = {
                PANIC,
                "A native call failed and left no reason.",
                "The call must be repeated.",
                "A completion has the wrong size.",
                "A slab has no memory.",
                "An object of one provider reached another.",
                "Cannot send 8 bytes: no such room was claimed. This is a bug; please report it.",
                "Cannot wait: the endpoint group has failed: java.lang.IllegalStateException: " + CLOSED,
                "Cannot use a handle: its kind is unknown."
            })
    void anInternalFaultFailsThoughItHasTheTypeAndTheStackOfAMisuse(String message) throws Exception {
        assertPasses(VERBENA, fromNativeCode(new IllegalStateException(CLOSED)));
        assertFails(VERBENA, fromNativeCode(new IllegalStateException(message)), message);
    }

    @Test
    void aKnownMessageFailsWithAnotherTypeOrFromAnotherPlace() throws Exception {
        assertFails(VERBENA, fromNativeCode(new IllegalArgumentException(CLOSED)), "not among the known causes");
        assertFails(VERBENA, fromNativeCode(new IllegalStateException()), "not among the known causes");
        assertFails(JDK_SOCKETS, fromNativeCode(new IllegalStateException(CLOSED)), "not among the known causes");
        assertFails(VERBENA, new IllegalStateException(CLOSED), "on purpose");
    }

    @Test
    void anAccidentInsideTheLibraryOrTheJdkFails() throws Exception {
        Side side = testbed.side();
        ByteBuffer view = side.region.buffer(0, 8);

        assertFails(VERBENA, thrownBy(() -> side.region.get(0, null)), "NullPointerException");
        assertFails(VERBENA, thrownBy(() -> view.getLong(1)), "IndexOutOfBoundsException");
        assertFails(VERBENA, thrownBy(() -> System.arraycopy(new int[1], 0, new int[1], 0, 2)), "ArrayIndex");
        assertFails(VERBENA, thrownBy(() -> view.get(new byte[4], 2, 4)), "on purpose");
        assertFails(VERBENA, thrownBy(() -> view.asReadOnlyBuffer().put((byte) 1)), "on purpose");
    }

    @Test
    void aWrapperIsJudgedWithItsCause() throws Exception {
        Side side = testbed.side();
        var timeout = (RdmaException) thrownBy(() -> side.sends.await(Duration.ZERO));
        Throwable panic = fromNativeCode(new IllegalStateException(PANIC));

        assertPasses(VERBENA, new UncheckedIOException(timeout.getMessage(), timeout));
        assertFails(VERBENA, new UncheckedIOException("Oops", new IOException()), "not among the known causes");
        assertPasses(JDK_SOCKETS, fromNativeCode(new SocketException("Broken pipe").initCause(timeout)));
        assertFails(JDK_SOCKETS, fromNativeCode(new SocketException("Broken pipe").initCause(panic)), "internal fault");
    }

    @Test
    void aFutureMayBeCancelledOrFailAsACallMay() throws Exception {
        var oracle = new Oracle();
        Endpoint endpoint = EndpointPair.open(testbed).client();
        CompletableFuture<LeasedBuffer> cancelled = endpoint.receiveAsync();
        CompletableFuture<LeasedBuffer> cutShort = endpoint.receiveAsync();
        cancelled.cancel(false);
        endpoint.close();
        Throwable panic = fromNativeCode(new IllegalStateException(PANIC));

        oracle.judgeFuture(thrownBy(cancelled::join));
        oracle.judgeFuture(thrownBy(cutShort::join));
        assertThat(oracle.bugs).isEmpty();
        oracle.judgeFuture(new CompletionException(panic));
        assertThat(oracle.bugs).extracting(Throwable::getCause).containsExactly(panic);
        assertFails(VERBENA, thrownBy(cancelled::join), "not among the known causes");
    }
}
