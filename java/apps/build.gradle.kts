// The applications that benchmarks and tests run. They have no Verbena in them, and meet it only as an agent or a plug-in.

plugins { `java-library` }

// Each has a class path of its own, since they bring different versions of the same libraries.
val web: Configuration by configurations.creating
val kafka: Configuration by configurations.creating
val spark: Configuration by configurations.creating

// The linters compile this module too, and should not have to download all of Kafka and Spark.
val provided: Configuration by configurations.creating { isTransitive = false }

val nettyPlatform: String by rootProject.extra

dependencies {
    web(libs.grpc.netty)
    web(libs.grpc.stub)
    web(libs.netty)
    web(variantOf(libs.netty.epoll) { classifier(nettyPlatform) })
    kafka(libs.kafka.broker)
    kafka(libs.slf4j.simple)
    // -Pspark=SCALA:VERSION chooses another.
    spark("org.apache.spark:spark-sql_${findProperty("spark") ?: "2.13:4.1.4"}")

    for (library in listOf(libs.kafka.clients, libs.spark.sql.asProvider(), libs.spark.sql.api)) provided(library)
    provided(libs.bundles.oldest.spark)
    compileOnly(files(web, provided))
}

for (libraries in listOf(web, kafka, spark, provided)) {
    libraries.attributes.attribute(Usage.USAGE_ATTRIBUTE, objects.named(Usage.JAVA_RUNTIME))
    libraries.attributes.attribute(TargetJvmEnvironment.TARGET_JVM_ENVIRONMENT_ATTRIBUTE, objects.named(TargetJvmEnvironment.STANDARD_JVM))
}

// Spark's classes name annotations that are not on this class path.
tasks.withType<JavaCompile>().configureEach { options.compilerArgs.add("-Xlint:-classfile") }

// Each folder is laid out as Spark's home is.
val installs = listOf(web, kafka, spark).map { libraries ->
    tasks.register<Sync>("install${libraries.name.replaceFirstChar(Char::uppercase)}") {
        into(layout.buildDirectory.dir("install/${libraries.name}"))
        into("jars") { from(tasks.jar, libraries) }
        from("src/${libraries.name}")
    }
}

tasks.register("install") { dependsOn(installs) }
