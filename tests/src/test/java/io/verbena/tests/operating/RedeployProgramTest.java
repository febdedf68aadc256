package io.verbena.tests.operating;

import static io.verbena.tests.support.Program.homeOf;
import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.Device;
import io.verbena.examples.Hello;
import io.verbena.tests.support.Program;
import io.verbena.tests.support.ResourceUsage;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.ref.WeakReference;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.stream.Stream;
import javax.management.ObjectName;
import org.apache.catalina.Context;
import org.apache.catalina.core.StandardHost;
import org.apache.catalina.startup.Tomcat;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** An application that bundles Verbena, and has closed everything, leaves nothing behind. */
class RedeployProgramTest {
    private static final String APPLICATION = "io.verbena.tests.operating.Application";

    @Test
    void threadsEndAndStartAgainAndThenTheLoadersAndTheirDescriptorsGo() throws Exception {
        assertThat(Program.run(0, "%s", Program.java("", Loaders.class))).endsWith("nothing is left\n");
    }

    @Test
    void tomcatReportsNoLeak(@TempDir Path folder) throws Exception {
        Path jars = Files.createDirectories(folder.resolve("app/WEB-INF/lib"));
        for (Path jar : List.of(homeOf(Device.class), homeOf(Hello.class))) {
            Files.copy(jar, jars.resolve(jar.getFileName()));
        }
        String file = APPLICATION.replace('.', '/') + ".class";
        Path copy = folder.resolve("app/WEB-INF/classes").resolve(file);
        Files.createDirectories(copy.getParent());
        Files.copy(homeOf(Loaders.class).resolve(file), copy);
        String opens = "--add-opens=java.base/java.lang=ALL-UNNAMED --add-opens=java.base/java.io=ALL-UNNAMED"
                + " --add-opens=java.rmi/sun.rmi.transport=ALL-UNNAMED";

        assertThat(Program.run(0, "%s", Program.java(opens, InTomcat.class, folder)))
                .doesNotContain("memory leak", "The web application")
                .contains("nothing is left\n");
    }

    private static void run(ClassLoader loader) throws Exception {
        Thread.currentThread().setContextClassLoader(loader);
        ((Callable<?>) loader.loadClass(APPLICATION).getConstructor().newInstance()).call();
        assertThat(loader.loadClass("io.verbena.Device").getClassLoader()).isSameAs(loader);
        Thread.currentThread().setContextClassLoader(ClassLoader.getSystemClassLoader());
    }

    /** It counts native threads too. */
    private static boolean hasThreads() throws Exception {
        try (Stream<Path> tasks = Files.list(Path.of("/proc/self/task"))) {
            for (Path task : tasks.toList()) {
                if (Files.readString(task.resolve("comm")).startsWith("verbena")) {
                    return true;
                }
            }
            return false;
        } catch (IOException endedMeanwhile) {
            return true;
        }
    }

    static final class Loaders {
        private Loaders() {}

        private static WeakReference<ClassLoader> deploy(boolean restarts) throws Exception {
            List<URL> path = new ArrayList<>();
            for (Class<?> type : List.of(Device.class, Hello.class, Loaders.class)) {
                path.add(homeOf(type).toUri().toURL());
            }
            try (var loader = new URLClassLoader(path.toArray(URL[]::new), ClassLoader.getPlatformClassLoader())) {
                run(loader);
                assertThat(hasThreads()).isTrue();
                if (restarts) {
                    Testbed.eventually(() -> !hasThreads());
                    run(loader);
                }
                return new WeakReference<>(loader);
            }
        }

        public static void main(String[] args) throws Exception {
            var beans = ManagementFactory.getPlatformMBeanServer();
            List<WeakReference<ClassLoader>> loaders = new ArrayList<>(List.of(deploy(true)));
            assertThat(beans.queryNames(new ObjectName("io.verbena:*"), null)).isNotEmpty();
            long descriptors = ResourceUsage.now().descriptors();
            while (loaders.size() < 6) {
                loaders.add(deploy(false));
            }
            Testbed.eventually(() -> {
                System.gc();
                return loaders.stream().allMatch(loader -> loader.refersTo(null))
                        && !hasThreads()
                        && ResourceUsage.now().descriptors() < descriptors;
            });
            assertThat(beans.queryNames(new ObjectName("io.verbena:*"), null)).isEmpty();
            System.out.println("nothing is left");
        }
    }

    static final class InTomcat {
        private InTomcat() {}

        public static void main(String[] args) throws Exception {
            var tomcat = new Tomcat();
            tomcat.setBaseDir(args[0]);
            Context application = tomcat.addContext("", args[0] + "/app");
            tomcat.start();
            try {
                for (int deployment = 0; deployment < 2; deployment++) {
                    run(application.getLoader().getClassLoader());
                    application.reload();
                }
                var host = (StandardHost) tomcat.getHost();
                Testbed.eventually(() -> host.findReloadedContextMemoryLeaks().length == 0);
            } finally {
                tomcat.stop();
            }
            System.out.println("nothing is left");
        }
    }
}
