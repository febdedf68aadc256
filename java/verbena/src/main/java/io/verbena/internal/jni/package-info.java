/**
 * The boundary with the Rust library: loading it, its native methods and constants, the JNI and FFM data paths, and
 * raw memory. Nothing here checks an address, so a misuse can crash the JVM.
 */
@NullMarked
package io.verbena.internal.jni;

import org.jspecify.annotations.NullMarked;
