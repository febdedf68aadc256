import org.gradle.api.tasks.testing.logging.TestExceptionFormat

// Every test uses the public API of the real jar, or the transport inside the plug-in for Spark. A class's name says where it runs:
//   *ContractTest   on the embedded device, on each JDK and data path, and in the lab
//   *LabTest        in the lab
//   *ProgramTest    once, since it starts JVMs of its own
//   NewJdkTest      on the new JDK
//   *LabSoak        in the lab, and only when a script in tests/soak asks for it
//   SparkSoak       once, and only when a script in tests/soak asks for it
//   the others      on the embedded device, on each JDK and data path
// The package `release` needs a build of the latest release, which tests/soak/released names with -Prelease=FOLDER.

plugins { `java-library` }

val nettyPlatform: String by rootProject.extra
val japicmp: Configuration by configurations.creating
val jmxExporter: Configuration by configurations.creating { isTransitive = false }
val nettySuite: Configuration by configurations.creating {
    attributes.attribute(Usage.USAGE_ATTRIBUTE, objects.named(Usage.JAVA_RUNTIME))
}

dependencies {
    japicmp(libs.japicmp)
    jmxExporter(libs.jmx.exporter)
    nettySuite(libs.netty.testsuite) { exclude(module = "netty-tcnative") }
    nettySuite(variantOf(libs.netty.tcnative) { classifier(nettyPlatform) })
    nettySuite(platform(libs.junit.bom))
    nettySuite(libs.junit.console)
    testImplementation(project(":verbena"))
    testImplementation(project(":examples"))
    testImplementation(project(":cli"))
    testImplementation(project(":spark"))
    testImplementation(libs.picocli)
    testImplementation(platform(libs.junit.bom))
    testImplementation(libs.junit.jupiter)
    testImplementation(libs.archunit)
    testImplementation(libs.asm.commons)
    testImplementation(libs.assertj)
    testImplementation(libs.jqwik)
    testImplementation(libs.netty)
    testImplementation(libs.grpc.netty)
    testImplementation(libs.grpc.shaded)
    testImplementation(libs.grpc.stub)
    testImplementation(libs.junit.console)
    testImplementation(libs.tomcat)
}

// One file plays both of rdma-core's libraries.
val buildStubDriver by tasks.registering(Exec::class) {
    val (source, folder) = file("stub-driver/stub.c") to layout.buildDirectory.dir("stub-driver").get().asFile
    inputs.file(source)
    outputs.dir(folder)
    workingDir = folder
    commandLine("sh", "-c", "cc -O2 -Wall -Werror -shared -fPIC -o libibverbs.so.1 '$source' && ln -sf libibverbs.so.1 librdmacm.so.1")
}

val defaultDataPath = if (Runtime.version().feature() >= 22) "FFM" else "JNI"

// -Psoak=SIZE asks the tests that have a long form for it, and -Pseed=NUMBER changes their seed. -Ptimeout=SECONDS
// changes how long a failing test waits.
val soakProperties = buildMap {
    findProperty("release")?.let { put("verbena.test.release", it) }
    findProperty("timeout")?.let { put("verbena.test.timeoutSeconds", it) }
    findProperty("seed")?.let { put("verbena.test.seed", it) }
    findProperty("soak")?.let { putAll(mapOf("verbena.test.soak" to it, "junit.jupiter.execution.timeout.default" to "3h")) }
}

tasks.withType<Test>().configureEach {
    useJUnitPlatform()
    testClassesDirs = sourceSets.test.get().output.classesDirs
    classpath = sourceSets.test.get().runtimeClasspath
    outputs.upToDateWhen { false }
    exclude("**/*LabTest*", "**/*LabSoak*")
    if (!project.hasProperty("soak")) exclude("**/*SparkSoak*")
    if (name != "testAgainstRelease") exclude("**/tests/release/**")
    systemProperties(soakProperties)
    testLogging.showStandardStreams = project.hasProperty("soak")
    systemProperty("verbena.test.root", rootDir)
    jvmArgs("--enable-native-access=ALL-UNNAMED")
    testLogging.exceptionFormat = TestExceptionFormat.FULL
    addTestListener(object : TestListener {
        override fun beforeSuite(suite: TestDescriptor) {}
        override fun beforeTest(test: TestDescriptor) {}
        override fun afterTest(test: TestDescriptor, result: TestResult) {}
        override fun afterSuite(suite: TestDescriptor, result: TestResult) {
            if (suite.parent == null) {
                logger.quiet("$name: ${result.successfulTestCount} passed, ${result.failedTestCount} failed, ${result.skippedTestCount} skipped")
            }
        }
    })
}

tasks.test {
    dependsOn(":dist", buildStubDriver, ":apps:installSpark")

    exclude("**/NewJdkTest*")
    systemProperty("verbena.test.dataPath", defaultDataPath)
    jvmArgs("-Xcheck:jni")
    jvmArgumentProviders.add(CommandLineArgumentProvider { listOf("-Dverbena.test.jmxExporter=${jmxExporter.singleFile}") })
}

// For ./dev test PATTERN... Gradle's own filter says nothing of a pattern that matches no test, if another matches one.
findProperty("matching")?.toString()?.split(" ")?.let { patterns ->
    tasks.test {
        filter.isFailOnNoMatchingTests = false
        patterns.forEach { filter.includeTestsMatching("*$it*") }
        testLogging.quiet {
            events("failed", "standard_out", "standard_error")
            exceptionFormat = TestExceptionFormat.FULL
        }
        val names = mutableSetOf<String>()
        addTestListener(object : TestListener {
            override fun beforeSuite(suite: TestDescriptor) {}
            override fun afterSuite(suite: TestDescriptor, result: TestResult) {}
            override fun beforeTest(test: TestDescriptor) {}
            override fun afterTest(test: TestDescriptor, result: TestResult) {
                // The method of a parameterized test is its parent.
                listOf(test, test.parent!!).mapTo(names) { "${test.className}.${it.name}" }
            }
        })
        doLast {
            val unmatched = patterns.filter { pattern ->
                names.none(Regex(pattern.split("*").joinToString(".*") { Regex.escape(it) })::containsMatchIn)
            }
            check(unmatched.isEmpty()) {
                "No test that runs on the default JDK and the embedded device matches ${unmatched.joinToString(" or ")}. " +
                    "docs/development.md says how to run lab tests and NewJdkTest, and ./dev soak released runs the release's."
            }
        }
    }
}

val testWithoutMembarrier by tasks.registering(Test::class) {
    include("**/*ContractTest*")
    systemProperty("verbena.test.dataPath", defaultDataPath)
    environment("VERBENA_NO_MEMBARRIER", "1")
}

val newJdkTests = listOf("FFM", "JNI").map { dataPath ->
    tasks.register<Test>("testNewJdk$dataPath") {
        executable = "${System.getenv("VERBENA_NEW_JDK") ?: error("Run ./dev test, or set VERBENA_NEW_JDK.")}/bin/java"
        dependsOn(":dist")
        exclude("**/*ProgramTest*")

        systemProperty("verbena.test.dataPath", dataPath)
        if (dataPath == "JNI") systemProperty("verbena.dataPath", "jni")
    }
}

tasks.register<Test>("testAgainstRelease") {
    description = "Runs the latest release's programs on today's library, and reads what that release stores."
    dependsOn(":dist")
    include("**/tests/release/**")
}

tasks.register<JavaExec>("compareApiWithRelease") {
    description = "Fails if japicmp finds a break of the latest release's API, for compiled code or for source."
    dependsOn(":dist")
    classpath = japicmp
    mainClass = "japicmp.JApiCmp"
    executable("${System.getenv("VERBENA_NEW_JDK")}/bin/java")
    fun library(dist: Any?) = file("$dist/lib").listFiles()!!.single { it.name.matches(Regex("verbena-\\d.*")) }.path
    argumentProviders.add(CommandLineArgumentProvider {
        val (old, new) = library(project.property("release")) to library(rootDir.resolve("build/dist"))
        // The class paths resolve the internal types that the API's classes use.
        listOf("--old", old, "--old-classpath", old, "--new", new, "--new-classpath", new,
            "--exclude", "io.verbena.internal", "--only-incompatible",
            "--error-on-binary-incompatibility", "--error-on-source-incompatibility")
    })
}

tasks.register<JavaExec>("runNettySuite") {
    description = "Runs Netty's tests of its socket transports under the agent, with no fallback to TCP."
    dependsOn(":dist")
    classpath = nettySuite
    mainClass = "org.junit.platform.console.ConsoleLauncher"
    workingDir = temporaryDir
    // Netty logs at the finest level unless it is told otherwise.
    val logging = temporaryDir.resolve("logback.xml")
    doFirst { logging.writeText("<configuration><root level='OFF'/></configuration>") }
    jvmArgs("-javaagent:$rootDir/build/dist/lib/verbena-agent.jar", "-Dverbena.sockets.fallback=false", "-Dlogback.configurationFile=$logging")
    args(
        "execute", "--select-package=io.netty.testsuite.transport.socket", "--include-classname=${findProperty("only") ?: ".*Test"}",
        // Datagrams stay with the JDK, and the other class connects to an address beyond this host.
        "--exclude-classname=.*(Datagram.*|SocketConnectionAttemptTest)",
        "--fail-if-no-tests", "--disable-banner", "--disable-ansi-colors", "--details=summary",
    )
}

fun labCommand() = listOf(
    "${System.getProperty("java.home")}/bin/java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC",
    "--enable-native-access=ALL-UNNAMED", "-Dverbena.test.lab=true", "-Dverbena.test.root=$rootDir",
    *soakProperties.map { "-D${it.key}=${it.value}" }.toTypedArray(),
    "-Dverbena.test.dataPath=$defaultDataPath", "-cp", sourceSets.test.get().runtimeClasspath.asPath,
    "org.junit.platform.console.ConsoleLauncher", "execute", "--select-package=io.verbena.tests",
    "--include-classname=${findProperty("only") ?: ".*(Contract|Lab)Test"}", "--include-engine=junit-jupiter",
    "--fail-if-no-tests", "--disable-banner", "--disable-ansi-colors", "--details=summary",
).joinToString(" ") { "'" + it.replace("'", "'\\''") + "'" }

tasks.register<Exec>("testInLab") {
    description = "Runs the contract suite and the lab tests in the lab. -Ponly=REGEX picks classes, and -PtwoHosts adds a guest."
    dependsOn(":dist", sourceSets.test.get().runtimeClasspath)
    workingDir = rootDir
    executable = "tests/lab/run"
    val peerCommand = "true".takeIf { project.hasProperty("twoHosts") }
    argumentProviders.add(CommandLineArgumentProvider { listOfNotNull(labCommand(), peerCommand) })
}

tasks.register("writeLabCommand") {
    description = "For ./dev test, which runs the lab beside the other tests."
    dependsOn(":dist", sourceSets.test.get().runtimeClasspath)
    doLast { layout.buildDirectory.file("lab-command").get().asFile.writeText(labCommand()) }
}

tasks.check { dependsOn(testWithoutMembarrier, newJdkTests) }
