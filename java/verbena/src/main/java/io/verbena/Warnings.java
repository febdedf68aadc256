package io.verbena;

import org.jspecify.annotations.Nullable;

/** Tells of a fault that no call can throw, through the {@code System.Logger} named {@code io.verbena}. */
final class Warnings {
    private Warnings() {}

    static void log(String line) {
        log(line, null);
    }

    static void log(String line, @Nullable Throwable origin) {
        System.getLogger("io.verbena").log(System.Logger.Level.WARNING, line, origin);
    }
}
