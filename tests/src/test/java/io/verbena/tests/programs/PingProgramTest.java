package io.verbena.tests.programs;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.Program;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class PingProgramTest {
    @Test
    void itPrintsWhatRpingPrints() throws Exception {
        try (Program server = Program.start("verbena ping -s -p 0 -v")) {
            String client = Program.run(0, "verbena ping -c -a ::1 -p %s -C 60 -S 24 -Vv", server.awaitPort());

            assertThat(client)
                    .startsWith("ping data: rdma-ping-0: ABCDEFGHIJ\n")
                    .contains("ping data: rdma-ping-57: zABCDEFGH\n", "60 rounds");
            assertThat(server.finish(0)).contains("server ping data: rdma-ping-59: BCDEFGHIJ\n");
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void aKilledPeerIsAFailure(boolean killServer) throws Exception {
        try (Program server = Program.start("verbena ping -s -p 0");
                Program client = Program.start("verbena ping -c -p %s -v", server.awaitPort())) {
            client.await("(rdma-ping-100:)");

            (killServer ? server : client).kill();

            assertThat((killServer ? client : server).finish(1)).contains("verbena ping: lost the peer");
        }
    }

    @Test
    void failuresAndWrongFlagsAreNamed() throws Exception {
        assertThat(Program.run(1, "verbena ping -c -p 1"))
                .startsWith("verbena ping: Cannot connect to 127.0.0.1:1: nobody is listening");
        assertThat(Program.run(2, "verbena ping -c -S 22")).startsWith("-S must be from 23 to 65535");
        assertThat(Program.run(2, "verbena ping")).startsWith("Give one of -s");
    }
}
