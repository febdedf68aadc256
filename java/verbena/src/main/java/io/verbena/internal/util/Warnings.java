package io.verbena.internal.util;

import org.jspecify.annotations.Nullable;

/** Reports a problem that has no caller to throw to, through the {@code System.Logger} named {@code io.verbena}. */
public final class Warnings {
    private Warnings() {}

    public static void log(String line) {
        log(line, null);
    }

    public static void log(String line, @Nullable Throwable origin) {
        System.getLogger("io.verbena").log(System.Logger.Level.WARNING, line, origin);
    }
}
