plugins { `java-library` }

dependencies { implementation(project(":verbena")) }
