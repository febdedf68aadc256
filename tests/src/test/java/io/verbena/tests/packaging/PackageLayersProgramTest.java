package io.verbena.tests.packaging;

import static com.tngtech.archunit.base.DescribedPredicate.not;
import static com.tngtech.archunit.core.domain.JavaClass.Predicates.belongToAnyOf;
import static com.tngtech.archunit.core.domain.JavaClass.Predicates.resideInAnyPackage;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.noClasses;
import static org.assertj.core.api.Assertions.assertThat;

import com.tngtech.archunit.core.domain.JavaClass;
import com.tngtech.archunit.core.domain.JavaClasses;
import com.tngtech.archunit.core.domain.JavaModifier;
import com.tngtech.archunit.core.importer.ClassFileImporter;
import io.verbena.AddressInUseException;
import io.verbena.ConnectionLostException;
import io.verbena.ConnectionRejectedException;
import io.verbena.NoRdmaRouteException;
import io.verbena.NobodyListeningException;
import io.verbena.PeerClosedException;
import io.verbena.RdmaException;
import io.verbena.RdmaTimeoutException;
import io.verbena.RdmaUnavailableException;
import io.verbena.ResourceLimitException;
import io.verbena.Verbena;
import io.verbena.tests.support.Program;
import java.util.List;
import java.util.jar.JarFile;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;

/** Keeps the packages of the library's jar in order, and its internals out of the exported package. */
class PackageLayersProgramTest {
    private static final String API = "io.verbena";
    private static final int MOST_HELPERS_BESIDE_THE_API = 15;

    /** The lowest comes first. A package may use those before it. */
    private static final List<String> LAYERS = List.of(
            "io.verbena.internal.jni",
            "io.verbena.internal.status",
            "io.verbena.internal.cleanup",
            "io.verbena.internal.wait",
            "io.verbena.internal.util",
            "io.verbena.internal.endpoint",
            "io.verbena.internal.socket",
            "io.verbena.internal.socket.net",
            "io.verbena.internal.socket.nio",
            API);

    /** The only API types that an internal package may use. */
    private static final Class<?>[] SHARED_TYPES = {
        AddressInUseException.class,
        ConnectionLostException.class,
        ConnectionRejectedException.class,
        NoRdmaRouteException.class,
        NobodyListeningException.class,
        PeerClosedException.class,
        RdmaException.class,
        RdmaTimeoutException.class,
        RdmaUnavailableException.class,
        ResourceLimitException.class
    };

    /** The classes for every JDK and those for JDK 22. Some share a name, so each set is imported alone. */
    private static List<JavaClasses> sourceSets;

    @BeforeAll
    static void importTheJar() throws Exception {
        var file = Program.homeOf(Verbena.class).toFile();
        try (var jar = new JarFile(file)) {
            sourceSets = List.of(classesOf(jar, false), classesOf(jar, true));
        }
    }

    private static JavaClasses classesOf(JarFile jar, boolean forJdk22) {
        return new ClassFileImporter()
                .withImportOption(location -> location.contains("META-INF/versions/") == forJdk22)
                .importJar(jar);
    }

    private static Stream<JavaClass> allClasses() {
        return sourceSets.stream().flatMap(JavaClasses::stream);
    }

    @Test
    void everyPackageIsALayer() {
        assertThat(allClasses().map(JavaClass::getPackageName).distinct()).containsExactlyInAnyOrderElementsOf(LAYERS);
        assertThat(allClasses().map(JavaClass::getName)).contains("io.verbena.MemorySegments");
    }

    @Test
    void noPackageDependsUpwards() {
        for (int layer = 0; layer < LAYERS.size() - 1; layer++) {
            String[] above = LAYERS.subList(layer + 1, LAYERS.size()).toArray(String[]::new);
            var rule = noClasses()
                    .that()
                    .resideInAPackage(LAYERS.get(layer))
                    .should()
                    .dependOnClassesThat(resideInAnyPackage(above).and(not(belongToAnyOf(SHARED_TYPES))))
                    .allowEmptyShould(true); // Most layers have no class for JDK 22.
            sourceSets.forEach(rule::check);
        }
    }

    /** JDK 17 caches the record's class when one runs, which keeps an application's class loader alive. */
    @Test
    void nothingCallsTheGeneratedMethodsOfARecord() {
        assertThat(allClasses()
                        .flatMap(type -> type.getMethodCallsFromSelf().stream())
                        .filter(call -> call.getTargetOwner().isRecord())
                        .filter(call ->
                                List.of("equals", "hashCode", "toString").contains(call.getName())))
                .isEmpty();
    }

    @Test
    void fewNonPublicClassesStandBesideTheApi() {
        assertThat(allClasses()
                        .filter(type -> type.getPackageName().equals(API) && type.isTopLevelClass())
                        .filter(type -> !type.getModifiers().contains(JavaModifier.PUBLIC))
                        .map(JavaClass::getSimpleName)
                        .filter(name -> !name.equals("package-info"))
                        .distinct())
                .as("Non-public classes in %s. Move some to an internal package", API)
                .hasSizeLessThanOrEqualTo(MOST_HELPERS_BESIDE_THE_API);
    }
}
