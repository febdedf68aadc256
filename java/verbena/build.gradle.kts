plugins {
    `java-library`
    `maven-publish`
}

val rustSources = fileTree(rootDir) { include("Cargo.*", "native/**"); exclude("native/include/**") }
val cargoTarget: File = rootDir.resolve(System.getenv("CARGO_TARGET_DIR") ?: "target")

val buildNative by tasks.registering(Exec::class) {
    description = "Builds the Rust library."
    inputs.files(rustSources)
    outputs.file(cargoTarget.resolve("release/libverbena.so"))
    workingDir = rootDir
    commandLine("cargo", "build", "--release", "--locked", "--package", "verbena")
}

val generatedHeader = layout.buildDirectory.file("generated/abi/verbena.h").get().asFile
val committedHeader = rootDir.resolve("native/include/verbena.h")

val generateAbi by tasks.registering(Exec::class) {
    description = "Writes Java's layout constants and the C header from the Rust types."
    val sources = generatedHeader.parentFile
    val constants = sources.resolve("io/verbena/internal/jni/Abi.java")
    inputs.files(rustSources)
    outputs.dir(sources)
    workingDir = rootDir
    doFirst {
        sources.deleteRecursively()
        constants.parentFile.mkdirs()
    }
    commandLine("cargo", "run", "--locked", "--package", "verbena-codegen", generatedHeader, constants)
}

// No other task may write the committed header, or checkHeader could not fail.
tasks.register("updateHeader") {
    description = "Rewrites native/include/verbena.h."
    dependsOn(generateAbi)
    doLast { generatedHeader.copyTo(committedHeader, overwrite = true) }
}

tasks.register("checkHeader") {
    description = "Fails if native/include/verbena.h is not what the Rust sources give."
    dependsOn(generateAbi)
    doLast {
        check(committedHeader.readText() == generatedHeader.readText()) {
            "native/include/verbena.h is out of date. Run ./dev api, and commit the new one."
        }
    }
}

sourceSets.main { java.srcDir(generateAbi) }

// That warning asks for JSpecify to be required transitively; see module-info.java.
tasks.withType<JavaCompile>().configureEach { options.compilerArgs.add("-Xlint:-exports") }

// MemorySegments and the FFM path need a JDK of 22 or later to compile. A build that includes this one from git may do
// without them, but a jar that lacks a public class is never published.
val newJdk: String? = System.getenv("VERBENA_NEW_JDK")?.ifEmpty { null }
    ?: System.getProperty("java.home").takeIf { Runtime.version().feature() >= 22 }

if (newJdk == null) {
    logger.warn("No JDK 22 or later is known (set VERBENA_NEW_JDK), so the jar will lack MemorySegments and the FFM path.")
    tasks.withType<AbstractPublishToMaven>().configureEach {
        doFirst { error("The jar lacks the public class MemorySegments. Run ./dev dist, or set VERBENA_NEW_JDK to a JDK of 22 or later.") }
    }
} else {
    val java22 by sourceSets.creating {
        java.setSrcDirs(listOf("src/main/java22"))
        compileClasspath = sourceSets.main.get().output.classesDirs + sourceSets.main.get().compileClasspath
    }
    tasks.named<JavaCompile>(java22.compileJavaTaskName) {
        options.release = 22
        options.isFork = true
        options.forkOptions.executable = "$newJdk/bin/javac"
    }
    tasks.jar { into("META-INF/versions/22") { from(java22.output) } }
    tasks.javadoc {
        executable = "$newJdk/bin/javadoc"
        source(java22.java.matching { include("**/MemorySegments.java") })
    }
}

// A release names the folder that gradle/build-portable.sh has filled. Any other jar holds this machine's build.
val portableLibraries: String? by project

val listLicences by tasks.registering {
    description = "Collects the licences of the crates that are linked into the library."
    val output = layout.buildDirectory.file("THIRD-PARTY")
    inputs.file(rootDir.resolve("Cargo.lock"))
    outputs.file(output)
    mustRunAfter(buildNative)
    fun cargo(arguments: String) =
        providers.exec { workingDir = rootDir; commandLine("cargo $arguments --locked".split(" ")) }.standardOutput.asText
    val linked = cargo("tree --package verbena --edges normal,no-proc-macro --prefix none")
    val metadata = cargo("metadata --format-version 1 --filter-platform x86_64-unknown-linux-gnu")
    doLast {
        val names = linked.get().lines().map { it.substringBefore(" (") }
        val crates = ((groovy.json.JsonSlurper().parseText(metadata.get()) as Map<*, *>)["packages"] as List<*>)
            .map { it as Map<*, *> }
            .filter { it["source"] != null && "${it["name"]} v${it["version"]}" in names }
        output.get().asFile.writeText(crates.joinToString("\n") { crate ->
            val files = File("${crate["manifest_path"]}").parentFile.listFiles { file -> file.isFile && file.name.startsWith("LICEN") }
            "== ${crate["name"]} ${crate["version"]}: ${crate["license"] ?: "as below"} ==\n\n" + files!!.sorted().joinToString("\n") { it.readText() }
        })
    }
}

tasks.processResources {
    into("io/verbena") {
        if (portableLibraries != null) {
            from(rootDir.resolve(portableLibraries!!))
        } else {
            from(buildNative)
            rename { "libverbena-linux-${System.getProperty("os.arch").replace("amd64", "x86_64")}.so" }
        }
    }
    from(files(rootProject.file("LICENSE"), listLicences)) { into("META-INF") }
}

tasks.jar { manifest.attributes("Multi-Release" to true, "Implementation-Version" to version) }

tasks.javadoc {
    // The internal packages are not documented, but javadoc must still find them.
    exclude("io/verbena/internal/**")
    (options as StandardJavadocDocletOptions).apply {
        addPathOption("-source-path").value = sourceSets.main.get().java.srcDirs.toList() + file("src/main/java22")
        addBooleanOption("Xdoclint:all,-missing", true)
        addBooleanOption("Werror", true)
        quiet()
    }
}

java {
    withSourcesJar()
    withJavadocJar()
}

tasks.named<Jar>("sourcesJar") { from("src/main/java22") { into("META-INF/versions/22") } }

publishing {
    publications.create<MavenPublication>("verbena") {
        from(components["java"])
        pom {
            name = "Verbena"
            description = "RDMA for the JVM, at the speed of C with the safety of Java"
            licenses {
                license {
                    name = "Apache-2.0"
                    url = "https://www.apache.org/licenses/LICENSE-2.0"
                    distribution = "repo"
                }
            }
        }
    }
    repositories.maven { url = uri(layout.buildDirectory.dir("repo")) }
}
