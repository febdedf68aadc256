package io.verbena.tests.packaging;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.Program;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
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

    private static Path publishedJar() throws IOException {
        return published(".jar");
    }

    /** Finds a file as a build tool would, from the README's coordinates. */
    private static Path published(String suffix) throws IOException {
        Matcher version = Pattern.compile("\"io.verbena:verbena:(.*)\"").matcher(readmeBlock("kotlin"));
        assertThat(version.find()).isTrue();
        return Program.DIST.resolve(
                "repo/io/verbena/verbena/%1$s/verbena-%1$s%2$s".formatted(version.group(1), suffix));
    }

    @Test
    void theReadmesProgramIsTheHelloExampleAndRunsOnThePublishedJarAlone() throws Exception {
        String program = readmeBlock("java");
        String example =
                Files.readString(Program.ROOT.resolve("examples/src/main/java/io/verbena/examples/Hello.java"));
        Path source = Files.writeString(folder.resolve("Hello.java"), program);

        assertThat(program).endsWith(example.substring(example.indexOf("public final class")));
        assertThat(Program.run(0, "java -cp %s %s", publishedJar(), source)).endsWith("Hello, RDMA\n");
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
    void aNamedModuleCompilesAndRunsWithNothingButTheJarOnItsModulePath() throws Exception {
        Path program = Files.writeString(folder.resolve("Hello.java"), "package app;\n" + readmeBlock("java"));
        Path module = Files.writeString(folder.resolve("module-info.java"), "module app { requires io.verbena; }");
        Path classes = folder.resolve("classes");

        assertThat(Program.run(0, "javac -p %s -d %s %s %s", publishedJar(), classes, module, program))
                .isEmpty();
        assertThat(Program.run(
                        0, "java --enable-native-access=io.verbena -p %s:%s -m app/app.Hello", publishedJar(), classes))
                .isEqualTo("Hello, RDMA\n");
    }

    @Test
    void theRepositoryHasSourcesJavadocAndMetadata() throws Exception {
        try (var sources = new ZipFile(published("-sources.jar").toFile());
                var javadoc = new ZipFile(published("-javadoc.jar").toFile())) {
            assertThat(sources.stream().map(ZipEntry::getName))
                    .contains("io/verbena/Device.java", "META-INF/versions/22/io/verbena/MemorySegments.java");
            assertThat(javadoc.stream().map(ZipEntry::getName)).contains("io.verbena/io/verbena/Device.html");
        }
        assertThat(published(".pom"))
                .content()
                .contains("<name>Verbena</name>", "<description>", "<name>Apache-2.0</name>")
                .doesNotContain("<dependency>");
        assertThat(published(".module"))
                .content()
                .contains("\"org.gradle.jvm.version\": 17", "sourcesElements", "javadocElements");
    }

    @Test
    void theJarCarriesTheLicencesOfWhatIsLinkedIn() throws Exception {
        try (var jar = new ZipFile(publishedJar().toFile())) {
            assertThat(jar.getInputStream(jar.getEntry("META-INF/THIRD-PARTY")))
                    .asString(UTF_8)
                    .contains("== parking_lot ", "Permission is hereby granted")
                    .doesNotContain("== proptest ");
        }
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
