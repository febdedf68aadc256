// What every Java module shares: the compiler's settings, and the tasks `lint` and `format`.

apply(plugin = "java-library")
apply(plugin = "checkstyle")

val catalog = rootProject.extensions.getByType<VersionCatalogsExtension>().named("libs")
fun library(name: String) = catalog.findLibrary(name).get()

val errorProne: Configuration by configurations.creating
val formatter: Configuration by configurations.creating

dependencies {
    "compileOnly"(library("jspecify"))
    "testCompileOnly"(library("jspecify"))
    "checkstyle"(library("checkstyle"))
    errorProne(library("errorprone"))
    errorProne(library("nullaway"))
    formatter(library("formatter"))
}

configure<BasePluginExtension> {
    archivesName = if (project.name == "verbena") "verbena" else "verbena-${project.name}"
}

configure<CheckstyleExtension> {
    configDirectory = rootProject.file("gradle/checkstyle")
    maxWarnings = 0
}

tasks.withType<Checkstyle>().configureEach {
    exclude("**/module-info.java", "**/Abi.java")
    classpath = files()
}

tasks.withType<JavaCompile>().configureEach {
    options.encoding = "UTF-8"
    options.release.convention(17)
    options.compilerArgs.addAll(listOf("-Xlint:all,-processing", "-Werror"))
}

// Error Prone and the formatter both use javac's internals.
val javacInternals =
    listOf("api", "code", "comp", "file", "main", "model", "parser", "processing", "tree", "util")
        .map { "--add-opens=jdk.compiler/com.sun.tools.javac.$it=ALL-UNNAMED" }

val sourceSets = the<SourceSetContainer>()

// A compilation of its own, so that an ordinary build downloads and runs no checker.
sourceSets.matching { it.name != "test" }.all {
    val checked = this
    tasks.register<JavaCompile>(getTaskName("typeCheck", null)) {
        val real = tasks.getByName<JavaCompile>(checked.compileJavaTaskName)
        source(checked.allJava)
        exclude("module-info.java")
        classpath = checked.compileClasspath
        destinationDirectory = layout.buildDirectory.dir("type-check/${checked.name}")
        options.release = real.options.release
        options.annotationProcessorPath = errorProne
        options.isFork = true
        options.forkOptions.executable = real.options.forkOptions.executable
        options.forkOptions.jvmArgs = javacInternals.map { if (real.options.isFork) "-J$it" else it }
        options.compilerArgs.addAll(listOf(
            "-XDcompilePolicy=simple",
            "--should-stop=ifError=FLOW",
            // A fence needs no `finally` after a raw load or store, which cannot throw.
            "-Xplugin:ErrorProne -Xep:ReachabilityFenceUsage:OFF -Xep:NullAway:ERROR -XepOpt:NullAway:AnnotatedPackages=io.verbena" +
                " -XepOpt:NullAway:CustomInitializerAnnotations=org.openjdk.jmh.annotations.Setup" +
                " -XepOpt:NullAway:ExcludedFieldAnnotations=picocli.CommandLine,org.openjdk.jmh.annotations.Param",
        ))
    }
}

fun formatTask(name: String, vararg mode: String) = tasks.register<JavaExec>(name) {
    val sources = fileTree("src") { include("**/*.java") }
    inputs.files(sources)
    outputs.file(layout.buildDirectory.file("$name.done"))
    classpath = formatter
    mainClass = "com.palantir.javaformat.java.Main"
    jvmArgs(javacInternals)
    argumentProviders.add(CommandLineArgumentProvider { listOf("--palantir", *mode) + sources.map { it.path } })
    doLast { outputs.files.singleFile.writeText("") }
}

formatTask("format", "--replace")
val checkFormat = formatTask("checkFormat", "--dry-run", "--set-exit-if-changed")

tasks.register("lint") {
    dependsOn(checkFormat, tasks.withType<Checkstyle>(), tasks.matching { it.name.startsWith("typeCheck") })
}

tasks.register("printTestClasspath") {
    description = "Builds the tests, for a JVM that Gradle does not start."
    val classpath = sourceSets["test"].runtimeClasspath
    dependsOn(classpath)
    doLast { println(classpath.asPath) }
}
