plugins { `java-library` }

dependencies {
    api(libs.jmh.core)
    annotationProcessor(libs.jmh.generator)
}

// IBM's JSOR exists only up to Java 8.
tasks.compileJava { options.release = 8 }
tasks.withType<JavaCompile>().configureEach { options.compilerArgs.add("-Xlint:-options") }

tasks.register<Jar>("standaloneJar") {
    archiveFileName = "verbena-plain-sockets.jar"
    from(sourceSets.main.get().output)
    from({ configurations.runtimeClasspath.get().map(::zipTree) })
    duplicatesStrategy = DuplicatesStrategy.EXCLUDE
    manifest.attributes("Main-Class" to "io.verbena.plain.PlainPeer")
}
