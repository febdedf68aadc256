package io.verbena.tests.socket.unchanged;

import io.verbena.RdmaSockets;
import io.verbena.SocketCounters;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Arrays;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;

/**
 * Programs that know nothing of Verbena, to run under the agent. Each named one moves {@link #SIZE} bytes there and
 * back. This class alone then asks the agent's counters whether they went over RDMA or TCP.
 */
public final class UnchangedPrograms {
    public static final int SIZE = 300_000;

    static final InetSocketAddress ANY_PORT = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    static final byte[] PAYLOAD = new byte[SIZE];

    private static final Map<String, Callable<byte[]>> ALL = Map.of(
            "sockets", JdkPrograms::sockets,
            "channels", JdkPrograms::channels,
            "http", JdkPrograms::http,
            "tls", JdkPrograms::tls,
            "proxy", JdkPrograms::proxy,
            "others", JdkPrograms::otherChannels,
            "netty", () -> NettyEcho.run(),
            "grpc", () -> GrpcEcho.run());

    private UnchangedPrograms() {}

    public static void main(String[] args) throws Exception {
        new Random(1).nextBytes(PAYLOAD);
        for (String name : args) {
            SocketCounters before = RdmaSockets.counters();
            boolean isIntact = Arrays.equals(ALL.get(name).call(), PAYLOAD);
            SocketCounters after = RdmaSockets.counters();
            System.out.printf(
                    "%s: %s, %d on RDMA, %d on TCP, %d payloads over RDMA%n",
                    name,
                    isIntact ? "intact" : "damaged",
                    after.rdmaConnections() - before.rdmaConnections(),
                    after.tcpConnections() - before.tcpConnections(),
                    (after.rdmaBytesReceived() - before.rdmaBytesReceived()) / SIZE);
        }
        System.exit(0);
    }

    static void inBackground(Callable<?> task) {
        var thread = new Thread(new FutureTask<>(task));
        thread.setDaemon(true);
        thread.start();
    }
}
