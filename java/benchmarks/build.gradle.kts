import java.nio.file.Files
import java.nio.file.Path

plugins { `java-library` }

dependencies {
    implementation(project(":verbena"))
    implementation(project(":cli"))
    implementation(libs.aeron)
    implementation(libs.hdrhistogram)
    implementation(libs.jmh.core)
    annotationProcessor(libs.jmh.generator)
}

val natives = layout.buildDirectory.dir("native").get().asFile

fun compileC(name: String, source: File, library: String, vararg options: String) = tasks.register<Exec>(name) {
    val output = natives.resolve(library)
    inputs.file(source)
    outputs.file(output)
    commandLine("cc", "-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-o", output, source, *options)
}

// One file plays both of rdma-core's libraries.
val buildStubDriver = compileC("buildStubDriver", rootProject.file("tests/stub-driver/stub.c"), "stub/libibverbs.so.1")
buildStubDriver {
    doLast {
        val link = natives.resolve("stub/librdmacm.so.1").toPath()
        Files.deleteIfExists(link)
        Files.createSymbolicLink(link, Path.of("libibverbs.so.1"))
    }
}

val jniHeaders = "${System.getProperty("java.home")}/include"
val buildBaselines = compileC(
    "buildBaselines", file("src/main/c/baselines.c"), "libbaselines.so",
    "-I$jniHeaders", "-I$jniHeaders/linux", "-libverbs", "-lrdmacm",
)

// Separate jars, not one fat one, so that Verbena's multi-release jar is measured as it ships.
val install by tasks.registering(Sync::class) {
    from(tasks.jar, configurations.runtimeClasspath)
    into(layout.buildDirectory.dir("install"))
}

tasks.assemble { dependsOn(install, buildStubDriver, buildBaselines) }
