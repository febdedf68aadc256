plugins { base }

// The version stands in Cargo.toml alone, since the native library's fingerprint includes it.
val cargoVersion = Regex("""(?m)^version = "(.+)"$""").find(file("Cargo.toml").readText())!!.groupValues[1]

allprojects { version = cargoVersion }

// The classifier of Netty's native libraries for this machine.
extra["nettyPlatform"] = if (System.getProperty("os.arch") == "aarch64") "linux-aarch_64" else "linux-x86_64"

subprojects {
    apply(from = rootProject.file("gradle/java-conventions.gradle.kts"))
}

val shipped: Configuration by configurations.creating {
    attributes.attribute(Usage.USAGE_ATTRIBUTE, objects.named(Usage.JAVA_RUNTIME))
}

dependencies {
    shipped(project(":cli"))
    shipped(project(":examples"))
    shipped(project(":agent"))
}

tasks.register<Sync>("dist") {
    description = "Puts the launchers, the jars, the C header and a Maven repository in build/dist."
    dependsOn(":verbena:publish", ":spark:publish")
    into(layout.buildDirectory.dir("dist"))
    from("LICENSE")
    from({ project(":verbena").tasks["generateAbi"] }) { include("verbena.h"); into("include") }
    from(shipped) { into("lib") }
    for (module in listOf(":benchmarks", ":plain-sockets")) from({ project(module).tasks["standaloneJar"] }) { into("bench") }
    from({ project(":spark").tasks["standaloneJar"] }) { into("spark") }
    for (module in listOf(":verbena", ":spark")) from(project(module).layout.buildDirectory.dir("repo")) { into("repo") }
    val programs = mapOf("verbena" to "io.verbena.cli.Main", "verbena-example" to "io.verbena.examples.Examples")
    programs.forEach { (program, mainClass) ->
        from("gradle/launcher.sh") {
            into("bin")
            rename { program }
            filter { line: String -> line.replace("@MAIN_CLASS@", mainClass) }
            filePermissions { unix("755") }
        }
    }
}
