package io.verbena.tests.programs;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.RdmaSockets;
import io.verbena.tests.support.Program;
import io.verbena.tests.support.Testbed;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The examples as users run them, each side in a JVM of its own where it has sides. */
class ExamplesProgramTest {
    @Test
    void aMillionRoundsBetweenTwoJvmsAreAllChecked() throws Exception {
        try (Program server = Program.start("verbena-example ping-pong server 0")) {
            String client = Program.run(0, "verbena-example ping-pong client localhost %s 1000000", server.awaitPort());

            assertThat(client).startsWith("1000000 rounds checked on embedded");
            assertThat(server.finish(0)).contains("Answered 1000000 messages");
        }
    }

    @Test
    void thoseThatNeedNoPeerRun() throws Exception {
        assertThat(Program.run(0, "verbena-example hello")).isEqualTo("Hello, RDMA\n");
        assertThat(Program.run(0, "verbena-example ping-pong")).startsWith("100000 rounds checked");
        assertThat(Program.run(0, "verbena-example one-sided")).contains("Read 41", "now holds 42");
        assertThat(Program.run(0, "verbena-example loopback embedded")).endsWith("Hello, loopback on embedded\n");
        assertThat(Program.run(0, "verbena-example atomic-counter"))
                .contains("600 by fetch-and-add, 600 by compare-and-swap");
        assertThat(Program.run(0, "verbena-example demo"))
                .containsPattern("(?s)A sends to B.*\\d ns.*A writes.*\\d ns.*B writes.*\\d ns");
    }

    @Test
    void rdmaClientAndServerMeet() throws Exception {
        try (Program server = Program.start("verbena-example rdma-server -p0")) {
            assertThat(Program.run(0, "verbena-example rdma-client -s localhost -p %s", server.awaitPort()))
                    .contains("received 16 bytes", "end 0");
            assertThat(server.finish(0)).contains("received 16 bytes", "end 0");
        }
    }

    @Test
    void aWrongCommandLineGetsTheUsage() throws Exception {
        assertThat(Program.run(2, "verbena-example nonesuch")).contains("hello", "rdma-client");
        assertThat(Program.run(2, "verbena-example rdma-client -x")).startsWith("Usage: rdma-client");
    }

    @ParameterizedTest
    @CsvSource({"rc, -s 100000 -c", "uc, -e", "ud, -s 4096", "srq, -q 20 -r 20"})
    void eachPingPongMeetsItself(String kind, String flags) throws Exception {
        try (Program server = Program.start("verbena-example %s-pingpong -d embedded %s -p 0", kind, flags)) {
            assertThat(Program.run(
                            0,
                            "verbena-example %s-pingpong -d embedded %s -p %s localhost",
                            kind,
                            flags,
                            server.awaitPort()))
                    .contains("1000 iters in", "on embedded");
            assertThat(server.finish(0)).contains("1000 iters in");
        }
    }

    @Test
    void udaddyMeetsItselfAndGivesUpOnWhatIsLost() throws Exception {
        try (Program server = Program.start("verbena-example udaddy -b localhost -c 3 -C 100 -S 4096")) {
            server.awaitPort();
            assertThat(Program.run(0, "verbena-example udaddy -s localhost -c 3 -C 100 -S 4096"))
                    .contains("Received 100 datagrams of 4096 bytes on embedded");
            assertThat(server.finish(0)).endsWith("test complete\n");
        }
        try (Program server = Program.start("verbena-example udaddy -b localhost -C 3")) {
            server.awaitPort();
            assertThat(Program.run(1, "verbena-example udaddy -s localhost -C 5 -w 2"))
                    .contains("Gave up after 2 s", "of 5 datagrams were lost");
        }
    }

    @Test
    void mckeyReachesTwoOtherJvms() throws Exception {
        String mckey = "verbena-example mckey -m 239.9.8.7 -b localhost ";
        try (Program one = Program.start(mckey);
                Program other = Program.start(mckey + "-c 2")) {
            one.await("(Joined)");
            other.await("(Joined)");
            assertThat(Program.run(0, mckey + "-s")).contains("Sent 10 datagrams on embedded");
            assertThat(List.of(one.finish(0), other.finish(0)))
                    .allMatch(output -> output.contains("Received 10 datagrams of 100 bytes"));
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"-T b", "-T a", "-T n -k 1 -B 4096", "-T s"})
    void rstreamTalksToItself(String flags) throws Exception {
        String both = "verbena-example rstream -S 70001 -C 20 -I 3 -T v " + flags;
        try (Program server = Program.start(both + " -p 0")) {
            String client = Program.run(0, both + " -s localhost -p %s", server.awaitPort());

            assertThat(List.of(client, server.finish(0)))
                    .allSatisfy(output ->
                            assertThat(output).contains(flags.equals("-T s") ? "on TCP" : "on embedded", "verified"));
        }
    }

    @Test
    void rstreamsServerLeavesAfterItsClient() throws Exception {
        try (Program server = Program.start("verbena-example rstream -S 16 -C 1 -I 1 -T a -p 0")) {
            try (Socket client = RdmaSockets.withoutTcpFallback()
                    .socketFactory()
                    .createSocket(Testbed.HOST, Integer.parseInt(server.awaitPort()))) {
                for (int turn = 0; turn < 2; turn++) {
                    client.getOutputStream().write(new byte[16]);
                    assertThat(client.getInputStream().readNBytes(16)).hasSize(16);
                }
                client.setSoTimeout(1000);

                Testbed.assertRefused(() -> client.getInputStream().read(), SocketTimeoutException.class, "timed out");
            }
            assertThat(server.finish(0)).contains("on embedded");
        }
    }
}
