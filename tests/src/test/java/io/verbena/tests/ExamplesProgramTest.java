package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;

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
}
