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

val jniHeaders = "${System.getProperty("java.home")}/include"
val buildBaselines by tasks.registering(Exec::class) {
    val (source, output) = file("src/main/c/baselines.c") to natives.resolve("libbaselines.so")
    inputs.file(source)
    outputs.file(output)
    commandLine(
        "cc", "-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-o", output, source,
        "-I$jniHeaders", "-I$jniHeaders/linux", "-libverbs", "-lrdmacm",
    )
}

// Separate jars, not one fat one, so that Verbena's multi-release jar is measured as it ships.
val install by tasks.registering(Sync::class) {
    from(tasks.jar, configurations.runtimeClasspath)
    into(layout.buildDirectory.dir("install"))
}

tasks.assemble { dependsOn(install, ":tests:buildStubDriver", buildBaselines) }
