plugins { `java-library` }

val embedded: Configuration by configurations.creating {
    isTransitive = false
    attributes.attribute(Usage.USAGE_ATTRIBUTE, objects.named(Usage.JAVA_RUNTIME))
}

dependencies {
    compileOnly(project(":verbena"))
    embedded(project(":verbena"))
}

// One file with no version in its name, since it is named on command lines.
tasks.jar {
    archiveFileName = "verbena-agent.jar"
    dependsOn(embedded)
    from({ embedded.map(::zipTree) }) { exclude("module-info.class", "META-INF/MANIFEST.MF") }
    manifest.attributes("Premain-Class" to "io.verbena.agent.Agent", "Multi-Release" to true, "Implementation-Version" to version)
}
