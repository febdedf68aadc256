package io.verbena.tests.socket;

import static io.verbena.tests.socket.AgentProgramTest.AGENT;
import static io.verbena.tests.socket.AgentProgramTest.CLASSES;
import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.socket.unchanged.EveryCall;
import io.verbena.tests.socket.unchanged.Sandboxed;
import io.verbena.tests.support.Program;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Programs print the same under the agent, on RDMA and on TCP, as they do without it. */
class SameAsJdkProgramTest {
    @TempDir
    Path folder;

    private static List<String> linesOf(String java, Class<?> program) throws Exception {
        return Program.run(0, "%s -cp '%s' %s", java, CLASSES, program.getName())
                .lines()
                .toList();
    }

    private List<String> assertSameAnswers(String java, Class<?> program) throws Exception {
        List<String> expected = linesOf(java, program);
        Path noMatch = Files.writeString(folder.resolve("rules"), "rdma connect 192.0.2.1 1");
        for (String agent : List.of(AGENT + " -Dverbena.sockets.connectTimeout=60000", AGENT + "=" + noMatch)) {
            List<String> found = linesOf(java + " " + agent, program);

            assertThat(IntStream.range(0, Math.min(found.size(), expected.size()))
                            .filter(at -> !found.get(at).equals(expected.get(at)))
                            .mapToObj(at -> "\n" + expected.get(at) + ", but "
                                    + found.get(at).replaceFirst(".*: ", "")))
                    .as(agent)
                    .isEmpty();
            assertThat(found.size()).isEqualTo(expected.size());
        }
        return expected;
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void everyCallInEveryStateHasTheJdksOutcome(boolean isOnlyIpv4) throws Exception {
        assertThat(assertSameAnswers("java -Djava.net.preferIPv4Stack=" + isOnlyIpv4, EveryCall.class)
                        .size())
                .isGreaterThan(1000);
    }

    /** Only JDKs before 24 have a security manager. */
    @Test
    void theSecurityManagerIsObeyed() throws Exception {
        assertThat(assertSameAnswers("java -Djava.security.manager=allow", Sandboxed.class))
                .contains("accept, a channel accepts: forbidden", "nothing, a channel accepts: true")
                .contains("a port that is in use: refused");
    }
}
