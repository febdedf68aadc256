package io.verbena.tests.packaging;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.sun.net.httpserver.HttpServer;
import io.verbena.tests.support.Program;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** How {@code ./dev} downloads a JDK, against a server on loopback that answers as Adoptium does. */
class JdkDownloadProgramTest {
    @TempDir
    Path folder;

    private HttpServer server;

    @BeforeEach
    void serveAnArchive() throws Exception {
        Files.writeString(Files.createDirectory(folder.resolve("jdk-25")).resolve("release"), "a JDK");
        Program.run(0, "tar -czf '%1$s/jdk.tar.gz' -C '%1$s' jdk-25", folder);
        server = HttpServer.create(new InetSocketAddress(InetAddress.getByName("127.0.0.1"), 0), 0);
        server.createContext("/latest", exchange -> {
            exchange.getResponseHeaders().add("Location", "/jdk.tar.gz");
            exchange.sendResponseHeaders(307, -1);
            exchange.close();
        });
        server.createContext("/", exchange -> {
            Path file = folder.resolve(exchange.getRequestURI().getPath().substring(1));
            byte[] body = Files.exists(file) ? Files.readAllBytes(file) : "not found".getBytes(UTF_8);
            exchange.sendResponseHeaders(Files.exists(file) ? 200 : 404, body.length);
            exchange.getResponseBody().write(body);
            exchange.close();
        });
        server.start();
    }

    @AfterEach
    void stopServing() {
        server.stop(0);
    }

    private String download(int status) throws Exception {
        return Program.run(
                status,
                "env no_proxy='*' bash -c 'source %s && download_jdk http://127.0.0.1:%d/latest %s || exit 1'",
                Program.ROOT.resolve("gradle/tools.sh"),
                server.getAddress().getPort(),
                folder.resolve("installed"));
    }

    private void publishChecksum() throws Exception {
        Files.writeString(folder.resolve("jdk.tar.gz.sha256.txt"), Program.run(0, "sha256sum %s/jdk.tar.gz", folder));
    }

    @Test
    void anArchiveWithItsPublishedChecksumIsUnpacked() throws Exception {
        publishChecksum();

        download(0);

        assertThat(folder.resolve("installed/release")).hasContent("a JDK");
    }

    @Test
    void aChangedArchiveIsRefused() throws Exception {
        publishChecksum();
        Files.writeString(folder.resolve("jdk-25/release"), "something else");
        Program.run(0, "tar -czf '%1$s/jdk.tar.gz' -C '%1$s' jdk-25", folder);

        assertThat(download(1)).contains("does not have its published SHA-256");
        assertThat(folder.resolve("installed")).doesNotExist();
    }

    @Test
    void anArchiveWithNoChecksumIsRefused() throws Exception {
        assertThat(download(1)).contains("has no published SHA-256");
        assertThat(folder.resolve("installed")).doesNotExist();
    }
}
