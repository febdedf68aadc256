/** Verbena among the JVM's threads, and with what newer JDKs add: virtual threads and memory segments. */
package io.verbena.tests.jvm;
