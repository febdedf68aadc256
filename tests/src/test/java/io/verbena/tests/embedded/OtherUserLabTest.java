package io.verbena.tests.embedded;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.Connection;
import io.verbena.Device;
import io.verbena.Listener;
import io.verbena.NobodyListeningException;
import io.verbena.QueuePairOptions;
import io.verbena.tests.support.Program;
import io.verbena.tests.support.Side;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** It tests the embedded device, and runs in the lab because becoming another user takes root. */
class OtherUserLabTest {
    private static final String AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups";

    /** Sends a message of an unknown protocol version to an abstract socket, and prints how many bytes come back. */
    private static final String RAW_CLIENT = """
        $SIG{PIPE} = "IGNORE";
        socket(S, 1, 5, 0) && connect(S, pack("S", 1) . "\\0$ARGV[0]") or die "cannot connect: $!";
        send(S, "\\xff", 0);
        recv(S, $answer, 512, 0);
        print length($answer // ""), " bytes";\
        """;

    /** Listens on a socket name of our user's, and prints how many bytes its first client sends. */
    private static final String FOREIGN_LISTENER = """
        $| = 1;
        socket(S, 1, 5, 0) && bind(S, pack("S", 1) . "\\0verbena/0/7174") && listen(S, 1) or die "cannot bind: $!";
        print "on port 7174\\n";
        accept(C, S);
        recv(C, $note, 512, 0);
        print length($note // ""), " bytes";\
        """;

    @RegisterExtension
    final Testbed testbed = new Testbed();

    private Program perl(String prefix, String script, String argument) throws IOException {
        return testbed.own(Program.start("%s perl -e '%s' %s", prefix, script.replace("\n", ""), argument));
    }

    @Test
    void aListenerAnswersOnlyItsOwnUser() throws Exception {
        Listener listener = testbed.own(Listener.bind(new InetSocketAddress("127.0.0.1", 0)));
        String name = "verbena/0/" + listener.port();

        assertThat(perl("", RAW_CLIENT, name).finish(0)).isEqualTo("2 bytes");
        assertThat(perl(AS_NOBODY, RAW_CLIENT, name).finish(0)).isEqualTo("0 bytes");
    }

    @Test
    void aCallerGivesNothingToAnotherUsersListener() throws Exception {
        Program foreignListener = perl(AS_NOBODY, FOREIGN_LISTENER, "");
        Connection connection = testbed.resolve("127.0.0.1", Integer.parseInt(foreignListener.awaitPort()));
        Side side = new Side(testbed, connection.device(), QueuePairOptions.defaults(), null);

        Testbed.assertRefused(
                () -> connection.connect(side.queuePair), NobodyListeningException.class, "nobody is listening");

        connection.close();
        assertThat(foreignListener.finish(0)).endsWith("\n0 bytes");
    }

    @Test
    void aRegionsFileIsOutOfReach() throws Exception {
        Side side = new Side(testbed, testbed.own(Device.open(Device.EMBEDDED)), QueuePairOptions.defaults(), null);
        side.region.put(0, "secret".getBytes(StandardCharsets.US_ASCII));
        String range = Long.toHexString(side.region.address()) + "-"
                + Long.toHexString(side.region.address() + side.region.length());
        String read = "head -c 6 /proc/%d/map_files/%s"
                .formatted(ProcessHandle.current().pid(), range);

        assertThat(Program.run(0, "%s", read)).isEqualTo("secret");
        assertThat(Program.run(1, "%s %s", AS_NOBODY, read)).contains("Permission denied");
    }
}
