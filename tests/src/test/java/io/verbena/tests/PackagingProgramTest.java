package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class PackagingProgramTest {
    private static final String CHECK_HARDWARE = """
        public class Check {
            public static void main(String[] args) {
                try {
                    io.verbena.Provider.IBVERBS.checkAvailable();
                } catch (io.verbena.RdmaUnavailableException e) {
                    System.out.println(e.getMessage());
                }
            }
        }
        """;

    @TempDir
    Path folder;

    private static String readmeBlock(String language) throws IOException {
        Matcher block = Pattern.compile("(?s)```" + language + "\n(.*?)```")
                .matcher(Files.readString(Program.ROOT.resolve("README.md")));
        assertThat(block.find()).isTrue();
        return block.group(1);
    }

    /** Finds the jar as a build tool would, from the README's coordinates. */
    private static Path publishedJar() throws IOException {
        Matcher version = Pattern.compile("\"io.verbena:verbena:(.*)\"").matcher(readmeBlock("kotlin"));
        assertThat(version.find()).isTrue();
        return Program.DIST.resolve("repo/io/verbena/verbena/%1$s/verbena-%1$s.jar".formatted(version.group(1)));
    }

    @Test
    void theReadmesProgramIsTheHelloExampleAndRunsOnThePublishedJarAlone() throws Exception {
        String program = readmeBlock("java");
        String example =
                Files.readString(Program.ROOT.resolve("examples/src/main/java/io/verbena/examples/Hello.java"));
        Path source = Files.writeString(folder.resolve("Hello.java"), program);

        assertThat(program).endsWith(example.substring(example.indexOf("public final class")));
        assertThat(Program.run(0, "java -cp %s %s", publishedJar(), source)).endsWith("Hello, RDMA\n");
        assertThat(Program.run(0, "java -p %s --add-modules io.verbena %s", publishedJar(), source))
                .endsWith("Hello, RDMA\n");
        assertThat(Path.of(publishedJar().toString().replace(".jar", ".pom")))
                .content()
                .doesNotContain("<dependency>");
    }

    @Test
    void withoutRdmaCoreTheEmbeddedDeviceWorksAndTheErrorSaysWhatToInstall() throws Exception {
        // An empty file, first on the search path, cannot be loaded.
        Files.createFile(folder.resolve("libibverbs.so.1"));
        Path source = Files.writeString(folder.resolve("Check.java"), CHECK_HARDWARE);

        assertThat(Program.run(0, "env LD_LIBRARY_PATH=%s verbena-example hello", folder))
                .isEqualTo("Hello, RDMA\n");
        assertThat(Program.run(0, "env LD_LIBRARY_PATH=%s java -cp %s %s", folder, publishedJar(), source))
                .contains("rdma-core is not installed", "apt install libibverbs1");
    }

    @Test
    void loadingLeavesNoFileAndAFailureToLoadSaysWhy() throws Exception {
        String hello = "env JAVA_OPTS=-Djava.io.tmpdir=%s verbena-example hello";

        Program.run(0, hello, folder);

        assertThat(folder).isEmptyDirectory();
        assertThat(Program.run(1, hello, folder.resolve("absent")))
                .contains("Cannot load Verbena's native library", "java.io.tmpdir");
    }

    @Test
    void theHeaderIsValidCAndMatchesLibibverbs() throws Exception {
        Path source = Files.writeString(folder.resolve("check.c"), """
            #include <infiniband/verbs.h>
            #include <verbena.h>
            _Static_assert(sizeof(verbena_send_request) == sizeof(struct ibv_send_wr), "send");
            _Static_assert(sizeof(verbena_completion) == sizeof(struct ibv_wc), "completion");
            int32_t (*poll_function)(uint64_t, bool) = verbena_poll;
            """);

        assertThat(Program.run(0, "cc -Wall -Werror -fsyntax-only -I %s %s", Program.DIST.resolve("include"), source))
                .isEmpty();
    }
}
