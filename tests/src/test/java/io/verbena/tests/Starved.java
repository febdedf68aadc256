package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.Access;
import io.verbena.Connection;
import io.verbena.ConnectionLostException;
import io.verbena.ConnectionOptions;
import io.verbena.ConnectionRejectedException;
import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.RdmaException;
import io.verbena.RdmaSockets;
import io.verbena.RdmaTimeoutException;
import io.verbena.ResourceLimitException;
import java.io.FileInputStream;
import java.io.FileNotFoundException;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.SocketException;
import java.net.SocketTimeoutException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;

/** A program that runs out of one thing, checks the errors, and checks that the next call works. */
final class Starved {
    private final Rig rig = new Rig();
    private final EndpointGroup group = Endpoints.group(rig, Endpoints.options().memoryBudget(8L << 30));
    private final Endpoints bystanders = Endpoints.join(group, Endpoints.group(rig, Endpoints.options()));

    private interface Task {
        void run(Rig rig, Duration timeout) throws Exception;
    }

    private Starved() throws Exception {
        bystanders.assertWorks();
    }

    public static void main(String[] arguments) throws Exception {
        var program = new Starved();
        switch (arguments[0]) {
            case "descriptors" -> {
                program.lackDescriptors(Starved::useVerbs);
                program.lackDescriptors(program::useEndpoints);
                program.lackDescriptors(Starved::useSockets);
            }
            case "memory" -> program.lackMemory();
            default -> program.lackLockedMemory();
        }
        program.rig.closeAll();
        System.out.println("survived");
    }

    private static void useVerbs(Rig rig, Duration timeout) throws Exception {
        ConnectionOptions options = Rig.options().timeout(timeout);
        Side client = rig.side();
        Side server = rig.side();
        Listener listener = rig.listener();
        Connection outgoing = rig.resolve(Rig.HOST, listener.port());
        outgoing.startConnect(client.queuePair, options);
        rig.own(listener.awaitRequest(timeout)).accept(server.queuePair, options);
        server.region.putLong(0, 42);
        client.perform(client.read(server.region, 0, 8));
        assertThat(client.region.getLong(0)).isEqualTo(42);
    }

    private void useEndpoints(Rig rig, Duration timeout) throws Exception {
        EndpointGroup clients = Endpoints.group(rig, Endpoints.options().connectTimeout(timeout));
        EndpointListener listener = rig.own(group.listen(new InetSocketAddress(Rig.HOST, 0)));
        Endpoint client = rig.own(clients.connect(listener.address()));
        Endpoint server = rig.own(listener.accept(timeout));
        client.send(Rig.randomBytes(9000), timeout);
        assertThat(Endpoints.take(server.receive(timeout))).isEqualTo(Rig.randomBytes(9000));
    }

    /** Throws Verbena's own failure, which a socket's has as its cause. */
    private static void useSockets(Rig rig, Duration timeout) throws Exception {
        RdmaSockets sockets = RdmaSockets.withoutTcpFallback().connectTimeout(timeout);
        try {
            ServerSocket server = rig.own(sockets.serverSocketFactory().createServerSocket(0));
            server.setSoTimeout((int) timeout.toMillis());
            rig.own(sockets.socketFactory().createSocket(Rig.HOST, server.getLocalPort()))
                    .getOutputStream()
                    .write(7);
            assertThat(rig.own(server.accept()).getInputStream().read()).isEqualTo(7);
        } catch (SocketException e) {
            throw e.getCause() instanceof RdmaException cause ? cause : e;
        }
    }

    /** Leaves one more descriptor each time, so that each step of the task in turn is the one that finds none. */
    private void lackDescriptors(Task task) throws Exception {
        assertThat(attempt(task, Rig.PATIENCE)).isNull();
        Usage before = Usage.settled();
        List<Exception> failures = new ArrayList<>();
        for (int spare = 0; failures.size() == spare; spare++) {
            assertThat(spare).as("spare descriptors, after %s", failures).isLessThan(100);
            Deque<FileInputStream> hoard = hoard();
            for (int count = 0; count < spare; count++) {
                hoard.pop().close();
            }
            Exception failure = attempt(task, Duration.ofMillis(100 + 10L * spare));
            bystanders.assertWorks();
            for (FileInputStream file : hoard) {
                file.close();
            }
            if (failure != null) {
                failures.add(failure);
            }
            assertThat(attempt(task, Rig.PATIENCE))
                    .as("the call after %s", failure)
                    .isNull();
        }
        failures.forEach(System.out::println);
        // The side that calls a starved listener can see only a refusal or a silence.
        assertThat(failures)
                .allSatisfy(failure -> assertThat(failure)
                        .isInstanceOfAny(
                                ResourceLimitException.class,
                                ConnectionRejectedException.class,
                                SocketTimeoutException.class,
                                RdmaTimeoutException.class,
                                ConnectionLostException.class));
        assertThat(failures)
                .filteredOn(ResourceLimitException.class::isInstance)
                .isNotEmpty()
                .allSatisfy(failure -> assertThat(failure).hasMessageContainingAll("file descriptors", "ulimit -n"));
        before.awaitReturn();
    }

    private static Exception attempt(Task task, Duration timeout) throws Exception {
        var own = new Rig();
        try {
            task.run(own, timeout);
            return null;
        } catch (Exception e) {
            return e;
        } finally {
            own.closeAll();
        }
    }

    private static Deque<FileInputStream> hoard() {
        Deque<FileInputStream> hoard = new ArrayDeque<>();
        try {
            while (true) {
                hoard.push(new FileInputStream("/dev/null"));
            }
        } catch (FileNotFoundException noneLeft) {
            return hoard;
        }
    }

    private void lackMemory() throws Exception {
        Side side = rig.side();
        assertThat(attempt(Starved::useVerbs, Rig.PATIENCE)).isNull();
        long room = (Usage.status("VmSize") << 10) + (160 << 20);
        Program.run(0, "prlimit --pid %d --as=%d:", ProcessHandle.current().pid(), room);
        for (ThrowingCallable call : List.<ThrowingCallable>of(
                () -> side.allocate(1 << 30),
                () -> side.device.createCompletionQueue(side.device.maxCompletionQueueCapacity()),
                () -> group.pool().acquire(1 << 30),
                () -> group.pool().acquire(1 << 30, Rig.PATIENCE),
                () -> group.pool().allocateShared(1 << 30, Access.REMOTE_READ))) {
            Rig.assertRefused(call, ResourceLimitException.class, "Cannot allocate memory", "memory limits");
            assertThat(attempt(Starved::useVerbs, Rig.PATIENCE)).isNull();
            group.pool().acquire(1 << 20).close();
            bystanders.assertWorks();
        }
    }

    /** The process may lock 8 MiB. */
    private void lackLockedMemory() throws Exception {
        Side side = rig.side();
        for (ThrowingCallable call : List.<ThrowingCallable>of(
                () -> side.allocate(9 << 20),
                () -> group.pool().acquire(9 << 20),
                () -> group.pool().allocateShared(9 << 20, Access.REMOTE_READ))) {
            Rig.assertRefused(call, ResourceLimitException.class, "may lock only 8 MiB", "ulimit -l");
            assertThat(attempt(Starved::useVerbs, Rig.PATIENCE)).isNull();
            bystanders.assertWorks();
        }
        // A message that its receiver has no room for waits until there is some.
        MemoryRegion inTheWay = side.allocate((7 << 20) - (Usage.status("VmPin") << 10) - (1 << 20));
        bystanders.client().send(Rig.randomBytes(3 << 19), Rig.PATIENCE);
        Rig.assertRefused(() -> bystanders.server().receive(Rig.PATIENCE), ResourceLimitException.class, "ulimit -l");
        inTheWay.close();
        assertThat(Endpoints.take(bystanders.server().receive(Rig.PATIENCE))).isEqualTo(Rig.randomBytes(3 << 19));
    }
}
