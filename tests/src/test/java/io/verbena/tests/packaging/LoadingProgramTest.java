package io.verbena.tests.packaging;

import static io.verbena.tests.support.Program.homeOf;
import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.Device;
import io.verbena.examples.Hello;
import io.verbena.tests.operating.Application;
import io.verbena.tests.support.Program;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.List;
import java.util.jar.JarEntry;
import java.util.jar.JarFile;
import java.util.jar.JarOutputStream;
import java.util.jar.Manifest;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.commons.ClassRemapper;
import org.objectweb.asm.commons.Remapper;

/** Each way that the native library gets into a JVM. Real mount options need privileges: see tests/soak/mounts. */
class LoadingProgramTest {
    private static final String HELLO = "Hello, RDMA\n";

    @TempDir
    Path folder;

    private static String hello(int status, String options) throws Exception {
        return Program.run(status, "env JAVA_OPTS='%s' verbena-example hello", options);
    }

    /** Returns the files that the two copies of the library came from. */
    private static List<String> twoLoaders(String options) throws Exception {
        String output = Program.run(
                0,
                "java --enable-native-access=ALL-UNNAMED %s -cp %s:%s %s",
                options,
                homeOf(Device.class),
                homeOf(TwoLoaders.class),
                TwoLoaders.class.getName());
        assertThat(output).contains("received across class loaders\n");
        List<String> files = output.lines().filter(line -> line.startsWith("/")).toList();
        assertThat(files).hasSize(2);
        return files;
    }

    private Path unpackLibrary() throws IOException {
        String name = "libverbena-linux-" + System.getProperty("os.arch").replace("amd64", "x86_64") + ".so";
        try (InputStream library = Device.class.getResourceAsStream(name)) {
            return Files.write(folder.resolve(name), library.readAllBytes());
        }
    }

    @Test
    void twoClassLoadersTalkToEachOtherAndLeaveNoFile() throws Exception {
        assertThat(twoLoaders("-Djava.io.tmpdir=" + folder)).allMatch(file -> file.startsWith(folder + "/"));
        assertThat(folder).isEmptyDirectory();
    }

    @Test
    void aTemporaryFolderThatCannotBeWrittenIsPassedOver() throws Exception {
        // Not even root can make a file in /proc. The home folder is the last place that the loader tries.
        assertThat(twoLoaders("-Djava.io.tmpdir=/proc -Duser.home=" + folder))
                .allMatch(file -> file.endsWith(" (deleted)"));
    }

    @Test
    void aNamedLibraryIsLoadedInPlaceAndCopiedForASecondClassLoader() throws Exception {
        Path library = unpackLibrary();

        assertThat(twoLoaders("-Dverbena.library=" + library)).contains(library.toString());
        assertThat(library).exists();
    }

    @Test
    void aFailureToLoadSaysWhyAndWhatToDo() throws Exception {
        assertThat(hello(1, "-Dverbena.library=" + folder.resolve("absent.so")))
                .contains("Cannot load Verbena's native library", "absent.so", "Correct verbena.library");
        assertThat(hello(1, "-Dos.arch=riscv64")).contains("this jar has none for linux-riscv64");
    }

    @Test
    void aLibraryFromAnotherBuildIsRefused() throws Exception {
        // The fingerprint that the loader expects is its only long constant.
        var otherFingerprint = new Remapper(Opcodes.ASM9) {
            @Override
            public Object mapValue(Object value) {
                return value instanceof Long fingerprint ? (Object) ~fingerprint : super.mapValue(value);
            }
        };
        var writer = new ClassWriter(0);
        try (var jar = new JarFile(homeOf(Device.class).toString())) {
            JarEntry loader = jar.stream()
                    .filter(entry -> entry.getName().endsWith("/NativeLibrary.class"))
                    .findFirst()
                    .orElseThrow();
            new ClassReader(jar.getInputStream(loader)).accept(new ClassRemapper(writer, otherFingerprint), 0);
            Path patched = folder.resolve(loader.getName());
            Files.createDirectories(patched.getParent());
            Files.write(patched, writer.toByteArray());
        }
        Path library = unpackLibrary();
        String command = "java %s -cp '%s:%s/lib/*' io.verbena.examples.Examples hello";

        assertThat(Program.run(1, command, "", folder, Program.DIST))
                .contains("it comes from another build. Keep one version of Verbena");
        assertThat(Program.run(1, command, "-Dverbena.library=" + library, folder, Program.DIST))
                .contains(library + " comes from another build", "unset verbena.library");
    }

    @Test
    void aJvmThatDeniesNativeAccessIsToldWhichFlagGrantsIt() throws Exception {
        String onClassPath = "-cp '%s/lib/*'".formatted(Program.DIST);
        String onModulePath =
                "-p %s --add-modules io.verbena -cp %s".formatted(homeOf(Device.class), homeOf(Hello.class));
        String strict = System.getenv("VERBENA_NEW_JDK")
                + "/bin/java --illegal-native-access=deny %s %s io.verbena.examples.Examples hello";

        assertThat(Program.run(1, strict, onClassPath, "")).contains("--enable-native-access=ALL-UNNAMED.");
        assertThat(Program.run(1, strict, onModulePath, "")).contains("--enable-native-access=io.verbena.");
        assertThat(Program.run(0, strict, onModulePath, "--enable-native-access=io.verbena"))
                .isEqualTo(HELLO);
    }

    @Test
    void aShadedJarWorksAloneAndBesideTheOriginal() throws Exception {
        Path application = folder.resolve("application.jar");
        Program.run(
                0,
                "jar --create --no-manifest --file %s -C %s io/verbena/tests/operating/Application.class",
                application,
                homeOf(Application.class));
        Path shaded = folder.resolve("shaded.jar");
        var manifest = new Manifest();
        manifest.getMainAttributes().putValue("Manifest-Version", "1.0");
        manifest.getMainAttributes().putValue("Multi-Release", "true");
        try (var out = new JarOutputStream(Files.newOutputStream(shaded), manifest)) {
            relocate(homeOf(Device.class), out);
            relocate(homeOf(Hello.class), out);
            relocate(application, out);
        }
        // Each copy uses every layer. A stateful call fails if it reaches the other copy's library.
        Path both = Files.writeString(folder.resolve("Both.java"), """
            public class Both {
                public static void main(String[] args) throws Exception {
                    java.util.logging.LogManager.getLogManager().reset(); // Each copy warns of its fallback to TCP.
                    System.out.println(io.verbena.Verbena.dataPath() + " " + app.rdma.Verbena.dataPath());
                    for (int round = 0; round < 2; round++) {
                        new app.rdma.tests.operating.Application().call();
                        new io.verbena.tests.operating.Application().call();
                    }
                }
            }
            """);

        assertThat(Program.run(0, "java -cp %s app.rdma.examples.Hello", shaded))
                .endsWith(HELLO);
        assertThat(Program.run(
                        0,
                        "%s/bin/java --enable-native-access=ALL-UNNAMED -cp %s:%s:%s:%s %s",
                        System.getenv("VERBENA_NEW_JDK"),
                        application,
                        homeOf(Device.class),
                        homeOf(Hello.class),
                        shaded,
                        both))
                .isEqualTo("FFM FFM\n" + (HELLO + HELLO + "Hello, RDMA on embedded\n").repeat(4));
    }

    @Test
    void aRuntimeWithOnlyTheBaseModuleWorksOrNamesWhatItLacks() throws Exception {
        String hello = "--enable-native-access=ALL-UNNAMED --limit-modules %s -cp " + homeOf(Device.class) + ":"
                + homeOf(Hello.class) + " " + Hello.class.getName();

        if (Runtime.version().feature() < 22) {
            assertThat(Program.run(1, "java " + hello, "java.base"))
                    .contains("RdmaUnavailableException", "lacks the module jdk.unsupported");
        }
        assertThat(Program.run(0, "java " + hello, "jdk.unsupported")).isEqualTo(HELLO);
        assertThat(Program.run(0, "%s/bin/java " + hello, System.getenv("VERBENA_NEW_JDK"), "java.base"))
                .isEqualTo(HELLO);
    }

    @Test
    void aTrustedUserWhoDoesNotExistIsNamed() throws Exception {
        assertThat(hello(1, "-Dverbena.embedded.trustedUsers=0,no-such-user"))
                .contains("verbena.embedded.trustedUsers has \"no-such-user\"");
    }

    /** No JVM for musl is at hand, so an empty library with its loader's name stands in for that. */
    @Test
    void onMuslALibraryThatWillNotLoadSaysWhy() throws Exception {
        Path loader = folder.resolve("ld-musl-x86_64.so.1");
        Program.run(0, "cc -shared -o %s -x c /dev/null", loader);
        Path library = unpackLibrary();
        Path broken = Files.createDirectories(folder.resolve("io/verbena")).resolve(library.getFileName());
        Files.write(
                broken,
                Files.readString(library, ISO_8859_1)
                        .replace("libc.so.6", "libc.so.X")
                        .getBytes(ISO_8859_1));

        assertThat(Program.run(
                        1,
                        "env LD_PRELOAD=%s java -cp %s:%s:%s %s",
                        loader,
                        folder,
                        homeOf(Device.class),
                        homeOf(Hello.class),
                        Hello.class.getName()))
                .contains("it needs glibc, and this JVM runs on musl");
    }

    /** Moves classes, resources and names in strings from io.verbena to app.rdma, as a shading plugin does. */
    private static void relocate(Path jar, JarOutputStream out) throws IOException {
        var names = new Remapper(Opcodes.ASM9) {
            @Override
            public String map(String name) {
                return name.replace("io/verbena", "app/rdma").replace("io.verbena", "app.rdma");
            }

            @Override
            public Object mapValue(Object value) {
                return value instanceof String text ? map(text) : super.mapValue(value);
            }
        };
        try (var in = new JarFile(jar.toFile())) {
            for (JarEntry entry : Collections.list(in.entries())) {
                if (entry.isDirectory() || !entry.getName().contains("io/verbena/")) {
                    continue;
                }
                byte[] bytes = in.getInputStream(entry).readAllBytes();
                if (entry.getName().endsWith(".class")) {
                    var writer = new ClassWriter(0);
                    new ClassReader(bytes).accept(new ClassRemapper(writer, names), 0);
                    bytes = writer.toByteArray();
                }
                out.putNextEntry(new JarEntry(names.map(entry.getName())));
                out.write(bytes);
            }
        }
    }
}
