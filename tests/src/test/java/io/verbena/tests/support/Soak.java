package io.verbena.tests.support;

/** Tells a test whether to run its quick form, or the long one that a script in tests/soak asks for. */
public final class Soak {
    public static final boolean IS_ON = Long.getLong("verbena.test.soak") != null;
    public static final long SEED = Long.getLong("verbena.test.seed", 7174);

    private Soak() {}

    /** Returns the size that the soak asked for, or {@code quick} outside a soak. */
    public static long sizeOr(long quick) {
        return Long.getLong("verbena.test.soak", quick);
    }

    /** Prints a figure for the soak's log. */
    public static void report(String format, Object... arguments) {
        if (IS_ON) {
            System.out.println("soak: " + Testbed.DEVICE + ": " + format.formatted(arguments));
        }
    }
}
