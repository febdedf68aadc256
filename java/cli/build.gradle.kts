plugins { `java-library` }

dependencies {
    implementation(project(":verbena"))
    implementation(libs.picocli)
    implementation(libs.hdrhistogram)
}

tasks.jar { manifest.attributes("Implementation-Version" to version) }
