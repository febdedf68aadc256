package io.verbena.tests.operating;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.ConnectionRejectedException;
import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointListener;
import io.verbena.RdmaSockets;
import io.verbena.tests.support.Program;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.io.TempDir;

/**
 * Processes as the containers of one pod have them. It runs in the lab because namespaces and other users take root.
 */
class ContainersLabTest {
    private static final String OWN_PIDS = "unshare --pid --fork --kill-child --mount-proc ";
    private static final String AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups ";
    private static final String TRUSTS = "-Dverbena.embedded.trustedUsers=";
    private static final String JAVA = "java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData ";

    @RegisterExtension
    final Testbed testbed = new Testbed();

    @TempDir
    Path folder;

    /** Another user may not be able to read the checkout. */
    private String java(String options, String arguments) throws Exception {
        if (Files.notExists(folder.resolve("lib"))) {
            String name = Echo.class.getName().replace('.', '/') + ".class";
            Files.createDirectories(folder.resolve(name).getParent());
            Files.copy(Program.homeOf(Echo.class).resolve(name), folder.resolve(name));
            Program.run(0, "cp -r %s/lib %s; chmod -R a+rX %2$s", Program.DIST, folder);
        }
        return JAVA + options + " -cp '" + folder + ":" + folder + "/lib/*' " + arguments;
    }

    private String echo(String options, String arguments) throws Exception {
        return java(options, "'" + Echo.class.getName() + "' " + arguments);
    }

    @Test
    void processesWithAPidNamespaceEachConnectAndShowInStat() throws Exception {
        String ports = testbed.own(Program.start("%s", OWN_PIDS + echo("", ""))).await("ports (.*)\n");

        assertThat(Program.run(0, "%s", OWN_PIDS + echo("", ports))).isEqualTo("endpoints: 7\nsockets: 7\n");
        assertThat(Program.run(0, "%sverbena stat", OWN_PIDS)).containsPattern("(?m)^1\\* .*Echo$");

        testbed.own(Program.start("%s", OWN_PIDS + echo("", ""))).await("ports (.*)\n");
        assertThat(Program.run(1, "%sverbena stat 1", OWN_PIDS))
                .contains("2 processes in other containers have that id");
    }

    @Test
    void anotherUsersListenerIsNamedAndServesOnlyIfBothSidesAgree() throws Exception {
        Program trusting = testbed.own(Program.start("%s", AS_NOBODY + echo(TRUSTS + "root", "")));
        Program wary = testbed.own(Program.start("%s", AS_NOBODY + echo("", "")));
        String ports = trusting.await("ports (.*)\n");

        assertThat(Program.run(0, "%s", echo("", ports)).lines())
                .hasSize(2)
                .allMatch(line -> line.contains("belongs to user 65534") && line.contains(TRUSTS + "65534"));
        assertThat(Program.run(0, "%s", echo(TRUSTS + "65534", wary.await("ports (.*)\n")))
                        .lines())
                .hasSize(2)
                .allMatch(line -> line.contains("Check that the server is running with " + TRUSTS + "0."));
        assertThat(Program.run(0, "%s", echo("'" + TRUSTS + "7, 65534'", ports)))
                .isEqualTo("endpoints: 7\nsockets: 7\n");

        // This asks as verbena stat does, for a process that trusts us with everything else.
        // The request's bytes are PROTOCOL_VERSION, ControlMessage::Status, and with_connections.
        String ask =
                "$SIG{PIPE} = \"IGNORE\";for (@ARGV) { socket(S, 1, 5, 0) && connect(S, pack(\"S\", 1) . \"\\0$_\") or"
                    + " die;send(S, \"\\x03\\x0d\\x01\", 0);recv(S, $answer, 512, 0);print length($answer // \"\") }";
        String names = "$(grep -o 'verbena/65534/status/.*' /proc/net/unix | sort -u)";
        assertThat(Program.run(0, "%sperl -e '%s' %s", AS_NOBODY, ask, names)).isEqualTo("22");
        assertThat(Program.run(0, "perl -e '%s' %s", ask, names)).isEqualTo("00");
    }

    @Test
    void statShowsAnAdaptersConnectionsLockedMemoryAndPortCounters() throws Exception {
        testbed.pair();

        assertThat(Program.run(0, "verbena stat %d", ProcessHandle.current().pid()))
                .containsPattern("verbs +" + Testbed.DEVICE + " +" + Testbed.HOST)
                .containsPattern(Testbed.DEVICE + " +[1-9]\\d* +[1-9]\\S* .iB +[1-9]\\S* .iB +unlimited")
                .containsPattern(Testbed.DEVICE + " +1 +retry_exceeded_err +\\d+");
    }

    /** With no arguments it echoes through endpoints and sockets, and with their two ports it calls them. */
    static final class Echo {
        private static final Duration TIMEOUT = Duration.ofMinutes(2);

        private Echo() {}

        public static void main(String[] args) throws Exception {
            RdmaSockets sockets = RdmaSockets.withoutTcpFallback();
            EndpointGroup group = EndpointGroup.open();
            if (args.length == 0) {
                serve(group.listen(0), sockets.serverSocketFactory().createServerSocket(0));
            }
            // A large message is read from the peer's own memory.
            byte[] large = new byte[100_000];
            large[large.length - 1] = 7;
            try (Endpoint endpoint = group.connect("localhost", Integer.parseInt(args[0]))) {
                endpoint.send(large, TIMEOUT);
                try (var reply = endpoint.receive(TIMEOUT)) {
                    System.out.println("endpoints: " + reply.getByte(large.length - 1));
                }
            } catch (ConnectionRejectedException e) {
                System.out.println(e.getMessage());
            }
            try (Socket socket = sockets.socketFactory().createSocket("localhost", Integer.parseInt(args[1]))) {
                socket.getOutputStream().write(7);
                System.out.println("sockets: " + socket.getInputStream().read());
            } catch (IOException e) {
                System.out.println(e.getMessage());
            }
        }

        private static void serve(EndpointListener listener, ServerSocket server) throws Exception {
            System.out.println("ports " + listener.port() + " " + server.getLocalPort());
            while (true) {
                try (Endpoint endpoint = listener.accept(Duration.ofHours(1))) {
                    endpoint.send(endpoint.receive(TIMEOUT), TIMEOUT);
                }
                try (Socket socket = server.accept()) {
                    socket.getOutputStream().write(socket.getInputStream().read());
                }
            }
        }
    }
}
