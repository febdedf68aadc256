package io.verbena.tests.programs;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.Program;
import io.verbena.tests.support.Testbed;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class PerfProgramTest {
    private static double field(String json, String name) {
        Matcher value = Pattern.compile("\"" + name + "\":([\\d.]+)[,}]").matcher(json);
        assertThat(value.find()).as("%s in %s", name, json).isTrue();
        return Double.parseDouble(value.group(1));
    }

    @ParameterizedTest
    @CsvSource({"send-lat, 1", "write-lat, 12", "read-lat, 4096", "atomic-lat, 8"})
    void aLatencyTestPrintsOneJsonObject(String test, int size) throws Exception {
        String json =
                Program.run(0, "verbena perf %s --local --size %d --iters 1001 --device embedded --json", test, size);

        assertThat(json)
                .hasLineCount(1)
                .startsWith("{\"test\":\"%s\",\"size\":%d,\"device\":\"embedded\",\"iterations\":1001,"
                        .formatted(test, size));
        assertThat(field(json, "rtt_p50_ns")).isPositive().isLessThanOrEqualTo(field(json, "rtt_p99_ns"));
    }

    @ParameterizedTest
    @CsvSource({"send-bw, 8, 8", "write-bw, 1M, 1048576", "read-bw, 4kib, 4096"})
    void aBandwidthTestCountsBytesAndMessagesAlike(String test, String typed, int size) throws Exception {
        String json = Program.run(0, "verbena perf %s --local --size %s --iters 1001 --json --idle block", test, typed);

        assertThat(field(json, "bytes_per_second") / field(json, "messages_per_second"))
                .isBetween(0.999 * size, 1.001 * size);
    }

    @Test
    void aServerFollowsItsClientThroughAllSizes() throws Exception {
        try (Program server = Program.start("verbena perf send-lat --port 0")) {
            String table = Program.run(
                    0, "verbena perf send-lat localhost --port %s --all-sizes --iters 10", server.awaitPort());

            assertThat(table)
                    .startsWith("send-lat on embedded")
                    .contains("median", "99%", " 8,388,608 ")
                    .hasLineCount(2 + 21);
            assertThat(server.finish(0)).contains("Served send-lat, 8388608 bytes");
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"send-lat", "write-lat"})
    void aKilledServerIsAFailure(String test) throws Exception {
        try (Program server = Program.start("verbena perf %s --port 0", test);
                Program client = Program.start(
                        "verbena perf %s localhost --port %s --iters 99999999999", test, server.awaitPort())) {
            Testbed.eventually(() ->
                    Files.readString(Path.of("/proc/" + client.id() + "/maps")).split("verbena-inbox").length > 2);

            server.kill();

            assertThat(client.finish(1)).contains("Lost the peer");
        }
    }

    @ParameterizedTest
    @CsvSource({"send-lat, uc", "write-lat, uc", "send-bw, uc", "write-bw, uc", "send-lat, ud", "send-bw, ud"})
    void theUnreliableTransportsLoseNothing(String test, String transport) throws Exception {
        assertThat(Program.run(
                        0,
                        "verbena perf %s --local --transport %s --size 100 --iters 20001 --warm-up 1 --json",
                        test,
                        transport))
                .contains("\"iterations\":20001,\"transport\":\"" + transport + "\"");
    }

    @Test
    void mistakesAreNamed() throws Exception {
        assertThat(Program.run(2, "verbena perf read-lat --transport uc")).startsWith("Cannot run read-lat over uc");
        assertThat(Program.run(2, "verbena perf send-bw localhost --transport ud --size 8K"))
                .startsWith("--size over ud must be from 1 to 4096");
        assertThat(Program.run(2, "verbena perf send-lat --local --size 0")).startsWith("--size must be from 1");
        assertThat(Program.run(2, "verbena perf send-lat --local --size 4Q")).contains("'4Q' is not a size");
        assertThat(Program.run(2, "verbena perf sendlat")).contains("send-lat", "read-bw");
        assertThat(Program.run(1, "verbena perf send-lat --local --device mlx9_9"))
                .contains("Cannot open the device \"mlx9_9\"");
    }
}
