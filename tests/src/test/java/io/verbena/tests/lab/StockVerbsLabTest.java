package io.verbena.tests.lab;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.Gid;
import io.verbena.examples.rdmacore.Mckey;
import io.verbena.examples.rdmacore.Udaddy;
import io.verbena.examples.rdmacore.VerbsPingPong;
import io.verbena.examples.verbs.AtomicCounter;
import io.verbena.examples.verbs.Loopback;
import io.verbena.tests.support.InProcess;
import io.verbena.tests.support.Program;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** The examples that need more than reliable connections, each against rdma-core's tool in both roles. */
class StockVerbsLabTest {
    private static int nextPort = 18_700;

    @RegisterExtension
    final Testbed testbed = new Testbed();

    private static void awaitTcpListener(int port) throws Exception {
        String listening = "(?s).*:%04X 0+:0000 0A.*".formatted(port);
        Testbed.eventually(
                () -> (Files.readString(Path.of("/proc/net/tcp")) + Files.readString(Path.of("/proc/net/tcp6")))
                        .matches(listening));
    }

    private String stockPingPong(VerbsPingPong.Kind kind, String flags) throws IOException {
        Gid own = Gid.parse(Testbed.HOST);
        int index = testbed.device().port(1).gids().stream()
                .filter(entry -> entry.gid().equals(own))
                .findFirst()
                .orElseThrow()
                .index();
        return "ibv_%s_pingpong -g %d %s".formatted(kind.name().toLowerCase(Locale.ROOT), index, flags);
    }

    private static String flagsFor(VerbsPingPong.Kind kind) {
        return "-n 60 -r 40 -c -p " + ++nextPort
                + switch (kind) {
                    case RC -> " -s 9000 -m 512";
                    case UC -> " -e";
                    case UD -> " -d rxe0 -i 1";
                    case SRQ -> " -q 4 -l 1";
                };
    }

    @ParameterizedTest
    @EnumSource
    void pingPongCallsTheStockServer(VerbsPingPong.Kind kind) throws Exception {
        String flags = flagsFor(kind);
        try (Program server = Program.start(stockPingPong(kind, flags))) {
            awaitTcpListener(nextPort);

            assertThat(InProcess.output(() -> VerbsPingPong.run(kind, (flags + " " + Testbed.HOST).split(" "))))
                    .contains("60 iters in", "on rxe0");
            assertThat(server.finish(0)).contains("60 iters in").doesNotContain("invalid data");
        }
    }

    @ParameterizedTest
    @EnumSource
    void pingPongServesTheStockClient(VerbsPingPong.Kind kind) throws Exception {
        String flags = flagsFor(kind);
        Future<String> server =
                Testbed.inBackground(() -> InProcess.output(() -> VerbsPingPong.run(kind, flags.split(" "))));
        awaitTcpListener(nextPort);

        assertThat(Program.run(0, "%s %s", stockPingPong(kind, flags), Testbed.HOST))
                .contains("60 iters in");
        assertThat(Testbed.resultOf(server)).contains("60 iters in", "on rxe0");
    }

    @Test
    void udaddyCallsTheStockServer() throws Exception {
        try (Program server = Program.start("udaddy -b %s -c 2 -C 20 -S 500", Testbed.HOST)) {
            Testbed.awaitListener(7174);

            assertThat(InProcess.output(() -> Udaddy.main(("-c 2 -C 20 -S 500 -t 32 -s " + Testbed.HOST).split(" "))))
                    .contains("Received 20 datagrams of 500 bytes on rxe0");
            assertThat(server.finish(0)).contains("data transfers complete", "return status 0");
        }
    }

    @Test
    void udaddyServesTheStockClient() throws Exception {
        Future<String> server =
                Testbed.inBackground(() -> InProcess.output(() -> Udaddy.main("-c 2 -C 20 -S 500".split(" "))));
        Testbed.awaitListener(7174);

        assertThat(Program.run(0, "udaddy -s %s -c 2 -C 20 -S 500", Testbed.HOST))
                .contains("data transfers complete");
        assertThat(Testbed.resultOf(server)).contains("Received 20 datagrams of 500 bytes on rxe0");
    }

    @Test
    void mckeySendsToTheStockReceiver() throws Exception {
        try (Program receiver = Program.start("stdbuf -oL mckey -m 239.1.2.3 -b %s", Testbed.HOST)) {
            receiver.await("(joined dgid)");

            assertThat(InProcess.output(() -> Mckey.main(("-m 239.1.2.3 -s -o -b " + Testbed.HOST).split(" "))))
                    .contains("Sent 10 datagrams on rxe0");
            assertThat(receiver.finish(0)).contains("data transfers complete");
        }
    }

    /**
     * rdma-core's sender often exits before its datagrams are sent, so it is asked for many more, and is rerun
     * until enough have arrived.
     */
    @Test
    void mckeyReceivesFromTheStockSender() throws Exception {
        String flags = "-m 239.1.2.3 -b " + Testbed.HOST;
        Future<String> receiver = Testbed.inBackground(() -> InProcess.output(() -> Mckey.main(flags.split(" "))));
        while (!receiver.isDone()) {
            Program.run(0, "mckey %s -s -C 10000", flags);
        }

        assertThat(Testbed.resultOf(receiver)).contains("Received 10 datagrams of 100 bytes on rxe0");
    }

    @Test
    void theExamplesThatNeedNoPeerRunOnSoftRoce() throws Exception {
        assertThat(InProcess.output(() -> Loopback.main(new String[0]))).endsWith("Hello, loopback on rxe0\n");
        assertThat(InProcess.output(() -> AtomicCounter.main(new String[] {Testbed.HOST})))
                .contains("on rxe0: 600 by fetch-and-add, 600 by compare-and-swap");
    }
}
