package io.verbena.tests.packaging;

import static java.util.stream.Collectors.counting;
import static java.util.stream.Collectors.groupingBy;
import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.Device;
import io.verbena.tests.support.Program;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The source tree stays easy to move in, and the distribution leaves none of it out. */
class SourceTreeProgramTest {
    private static final String VERSION = Device.class.getPackage().getImplementationVersion();
    private static final Path PUBLIC_PACKAGE = Program.ROOT.resolve("java/verbena/src/main/java/io/verbena");

    private static List<Path> filesUnder(String pattern, String... folders) throws IOException {
        List<Path> found = new ArrayList<>();
        for (String folder : folders) {
            try (Stream<Path> files = Files.walk(Program.ROOT.resolve(folder))) {
                files.filter(file -> file.toString().matches(pattern)).forEach(found::add);
            }
        }
        assertThat(found).isNotEmpty();
        return found;
    }

    @Test
    void noFolderButThePublicPackageHoldsMoreThan25SourceFiles() throws IOException {
        Map<Path, Long> sizes =
                filesUnder(".*/src/.*\\.(java|rs)", "java", "native", "examples/src", "tests/src").stream()
                        .collect(groupingBy(Path::getParent, counting()));

        assertThat(sizes.remove(PUBLIC_PACKAGE)).isNotNull();
        assertThat(sizes)
                .allSatisfy((folder, size) -> assertThat(size).as("%s", folder).isLessThanOrEqualTo(25));
    }

    @ParameterizedTest
    @CsvSource({
        "lib/verbena-%s.jar, .class",
        "lib/verbena-agent.jar, .class",
        "repo/io/verbena/verbena/%1$s/verbena-%1$s.jar, .class",
        "repo/io/verbena/verbena/%1$s/verbena-%1$s-sources.jar, .java",
        "repo/io/verbena/verbena/%1$s/verbena-%1$s-javadoc.jar, .html"
    })
    void everyPublicClassIsInTheDistribution(String archive, String suffix) throws IOException {
        List<String> classes = new ArrayList<>();
        for (Path source : filesUnder(".*/io/verbena/\\w+\\.java", "java/verbena/src/main")) {
            if (Files.readString(source).contains("\npublic ")) {
                classes.add(source.getFileName().toString().replace(".java", suffix));
            }
        }

        assertThat(classes).contains("Device" + suffix, "MemorySegments" + suffix);
        try (var zip =
                new ZipFile(Program.DIST.resolve(archive.formatted(VERSION)).toFile())) {
            assertThat(zip.stream().map(ZipEntry::getName).map(name -> name.replaceFirst(".*io/verbena/", "")))
                    .containsAll(classes);
        }
    }

    @Test
    void theManualGivesTheVersionThatIsBuilt() throws IOException {
        Pattern version = Pattern.compile("(?:verbena[:-]|verbena</artifactId>\\s*<version>)(\\d+\\.\\d+\\.\\d+)");
        List<String> given = new ArrayList<>();
        for (Path page : filesUnder(".*\\.md", "README.md", "docs")) {
            version.matcher(Files.readString(page)).results().forEach(match -> given.add(match.group(1)));
        }

        assertThat(given).containsOnly(VERSION);
    }
}
