package io.verbena.tests.release;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.Program;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** What a user stored with the release means the same today. */
class StoredFormsTest {
    @TempDir
    Path folder;

    private static String runOn(Path dist, String arguments) throws Exception {
        Path classes = Program.homeOf(StoredForms.class);
        return Program.run(
                0,
                "java --enable-native-access=ALL-UNNAMED -cp '%s:%s' %s %s",
                Release.libraryIn(dist),
                classes,
                StoredForms.class.getName(),
                arguments);
    }

    @ParameterizedTest
    @ValueSource(strings = {"read-text", "read-bytes"})
    void addressesAndTokensReadAsTheyWereWritten(String mode) throws Exception {
        String written = runOn(Release.DIST, "write");
        Path file = Files.writeString(folder.resolve("stored"), written);

        assertThat(written).contains("Gid\t", "QueuePairAddress\t", "TaggedAddress\t", "RemoteBuffer\t");
        assertThat(runOn(Program.DIST, mode + " " + file)).isEqualTo(written);
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
        embedded | UTF-8  | rdma connect * * / rdma bind * *
        embedded | UTF-16 | RDMA Connect 127.0.0.1 1024-* # why / / rdma bind localhost *-65535
        embedded | UTF-8  | rdma connect 127.0.0.0/8 * / rdma accept 127.0.0.1 * 192.0.2.1, 127.0.0.0/24
        embedded | UTF-8  | rdma connect * * / rdma accept * * all
        TCP      | UTF-8  | rdma connect 127.0.0.1 1-1023 / rdma bind * *
        TCP      | UTF-8  | rdma connect 192.0.2.0/24 * / rdma bind * *
        TCP      | UTF-8  | rdma connect * * / rdma bind * * / rdma accept 127.0.0.1 * 192.0.2.1
        TCP      | UTF-8  | rdma connect * *
        """)
    void aRulesFileRoutesAsItDid(String device, String charset, String rules) throws Exception {
        Path file =
                Files.write(folder.resolve("rules"), rules.replace(" /", "\r\n").getBytes(charset));

        assertThat(runOn(Release.DIST, "route " + file)).isEqualTo(device + "\n");
        // A warning of the fallback may come first.
        assertThat(runOn(Program.DIST, "route " + file).lines()).endsWith(device);
    }
}
