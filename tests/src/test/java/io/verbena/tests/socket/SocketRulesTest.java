package io.verbena.tests.socket;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.verbena.RdmaSockets;
import io.verbena.SocketRules;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Random;
import javax.net.SocketFactory;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Reading the rules file. */
class SocketRulesTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    private boolean matches(SocketRules rules, String host) throws IOException {
        ServerSocket server =
                testbed.own(RdmaSockets.withTcpFallback().serverSocketFactory().createServerSocket(0));
        SocketFactory clients = RdmaSockets.withoutTcpFallback().rules(rules).socketFactory();
        return RdmaSockets.deviceOf(testbed.own(clients.createSocket(host, server.getLocalPort())))
                .isPresent();
    }

    @Test
    void aFileMayBeSavedAndTypedInAnyUsualWay(@TempDir Path folder) throws Exception {
        String text = "\uFEFFRDMA\tConnect  LocalHost\u00a0*  # caf\u00e9\r\n\r\n"
                + "  # more\r"
                + "rdma accept [::1]/128 7000-* ANY, ::1";
        for (var charset : List.of(StandardCharsets.UTF_8, StandardCharsets.UTF_16LE, StandardCharsets.UTF_16BE)) {
            SocketRules rules = SocketRules.read(Files.writeString(folder.resolve("rules"), text, charset));

            assertThat(matches(rules, "127.0.0.1")).isTrue();
            assertThat(matches(rules, "127.0.0.2")).isFalse();
        }
        assertThat(matches(SocketRules.parse("rdma connect 0:0::/127 *"), "::1"))
                .isTrue();
        assertThat(matches(SocketRules.parse("rdma connect ::2/127 *"), "::1")).isFalse();
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
        tcp connect * *            | expected "rdma", but found "tcp"
        rdma listen * *            | expected "connect", "bind" or "accept", but found "listen"
        rdma connect               | expected a host, but found the end of the line
        rdma connect 10.1/16 *     | expected an IP address or a known host name, but found "10.1"
        rdma connect /8 *          | expected an IP address or a known host name, but found ""
        rdma connect 10.0.0.0/33 * | expected a prefix length from 0 to 32
        rdma connect * http        | expected *, a port or a range of ports, but found "http"
        rdma connect * 70000       | expected ports up to 65535
        rdma connect * 9-8         | the lower first
        rdma bind * 1,2            | expected the end of the line, but found "2"
        rdma accept * *            | expected *, any, all or a list of clients
        """)
    void aBadLineIsNamedWithWhatWasExpected(String line, String words) {
        Testbed.assertRefused(
                () -> SocketRules.parse("# first\r\n\n" + line), IllegalArgumentException.class, "Line 3: ", words);
    }

    @Test
    void anyLineIsTakenOrRefusedByNumber() {
        // None of these is a name that would be looked up.
        List<String> pieces = List.of(
                " ", " ", " ", "*", "*", "/", ",", "#", "::1", "10.0.0.1", "0", "33", "65536", "1-*", "99999999999");
        var random = new Random(7);
        int taken = 0;
        for (int round = 0; round < 20_000; round++) {
            var line = new StringBuilder(
                    List.of("rdma connect", "rdma bind", "rdma accept").get(round % 3));
            for (int field = random.nextInt(5); field > 0; field--) {
                line.append(' ').append(pieces.get(random.nextInt(pieces.size())));
                line.append(random.nextInt(3) > 0 ? "" : "/" + pieces.get(random.nextInt(pieces.size())));
            }
            Throwable refusal = catchThrowable(() -> SocketRules.parse(line.toString()));
            taken += refusal == null ? 1 : 0;
            if (refusal != null) {
                assertThat(refusal)
                        .isExactlyInstanceOf(IllegalArgumentException.class)
                        .hasMessageStartingWith("Line 1: expected");
            }
        }
        assertThat(taken).isPositive();
    }
}
