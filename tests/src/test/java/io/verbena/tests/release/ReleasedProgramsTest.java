package io.verbena.tests.release;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.Program;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The release's compiled examples and command line, on today's library and the embedded device. */
class ReleasedProgramsTest {
    private static Path bin;

    @BeforeAll
    static void upgrade(@TempDir Path folder) throws Exception {
        bin = Release.upgradeIn(folder).resolve("bin");
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
        verbena-example hello             | Hello, RDMA
        verbena-example messages          | Hello, RDMA
        verbena-example sockets           | Hello, RDMA on
        verbena-example kv-store          | 100000 gets checked on embedded
        verbena-example rpc               | 160000 calls from 8 threads checked
        verbena-example tagged-pingpong   | 100000 rounds of 64 bytes checked
        verbena-example ping-pong         | 100000 rounds checked
        verbena-example one-sided         | now holds 42
        verbena-example atomic-counter    | 600 by fetch-and-add, 600 by compare-and-swap
        verbena-example loopback embedded | Hello, loopback on embedded
        verbena-example demo              | B writes
        verbena doctor --device embedded  | embedded
        verbena devices                   | embedded
        """)
    void aProgramWithNoPeerRunsOnEachJdk(String command, String output) throws Exception {
        for (String jdk : List.of(System.getProperty("java.home"), System.getenv("VERBENA_NEW_JDK"))) {
            assertThat(Program.run(0, "env JAVA_HOME='%s' %s/%s", jdk, bin, command))
                    .contains(output);
        }
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
        rdma-server -p 0                | rdma-client -s localhost -p %s           | end 0
        rstream -S 70001 -C 9 -T v -p 0 | rstream -S 70001 -C 9 -T v -s ::1 -p %s  | verified
        rc-pingpong -d embedded -p 0    | rc-pingpong -d embedded -p %s localhost  | 1000 iters
        uc-pingpong -d embedded -p 0    | uc-pingpong -d embedded -p %s localhost  | 1000 iters
        ud-pingpong -d embedded -p 0    | ud-pingpong -d embedded -p %s localhost  | 1000 iters
        srq-pingpong -d embedded -p 0   | srq-pingpong -d embedded -p %s localhost | 1000 iters
        udaddy -b localhost             | udaddy -s localhost                      | Received 10
        """)
    void aClientMeetsItsServer(String serverCommand, String clientCommand, String output) throws Exception {
        try (Program server = Program.start("%s/verbena-example %s", bin, serverCommand)) {
            assertThat(Program.run(0, "%s/verbena-example %s", bin, clientCommand.formatted(server.awaitPort())))
                    .contains(output);
            server.finish(0);
        }
    }

    @Test
    void aPingIsAnswered() throws Exception {
        try (Program server = Program.start("%s/verbena ping -s -p 0", bin)) {
            assertThat(Program.run(0, "%s/verbena ping -c -C 60 -V -p %s", bin, server.awaitPort()))
                    .contains("60 rounds");
            server.finish(0);
        }
    }

    @Test
    void aMulticastArrives() throws Exception {
        String mckey = bin + "/verbena-example mckey -m 239.9.8.6 -b localhost";
        try (Program receiver = Program.start(mckey)) {
            receiver.await("(Joined)");
            Program.run(0, mckey + " -s");
            assertThat(receiver.finish(0)).contains("Received 10 datagrams");
        }
    }

    @Test
    void aFileArrivesWhole(@TempDir Path folder) throws Exception {
        Path file = Files.copy(Release.libraryIn(Release.DIST), folder.resolve("file"));
        try (Program server = Program.start("%s/verbena-example file-transfer serve '%s' -p 0", bin, folder)) {
            Program.run(
                    0,
                    "%s/verbena-example file-transfer get localhost file '%s/copy' -p %s",
                    bin,
                    folder,
                    server.awaitPort());
        }
        assertThat(folder.resolve("copy")).hasSameBinaryContentAs(file);
    }

    @ParameterizedTest
    @ValueSource(
            strings = {
                "devices --json",
                "perf send-lat --local --iters 1000 --warm-up 0 --json",
                "perf read-bw --local --iters 1000 --warm-up 0 --json"
            })
    void jsonKeepsEveryField(String arguments) throws Exception {
        List<String> released = fieldsFrom(Release.DIST.resolve("bin"), arguments);

        assertThat(released).isNotEmpty();
        assertThat(fieldsFrom(bin, arguments)).containsAll(released);
        assertThat(fieldsFrom(Program.DIST.resolve("bin"), arguments)).containsAll(released);
    }

    private static List<String> fieldsFrom(Path launchers, String arguments) throws Exception {
        return Pattern.compile("\"(\\w+)\": ?")
                .matcher(Program.run(0, "%s/verbena %s", launchers, arguments))
                .results()
                .map(field -> field.group(1))
                .toList();
    }
}
