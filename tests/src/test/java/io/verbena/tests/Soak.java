package io.verbena.tests;

/** Tells a test whether to run its quick form, or the long one that a script in tests/soak asks for. */
final class Soak {
    static final boolean IS_ON = Long.getLong("verbena.test.soak") != null;
    static final long SEED = Long.getLong("verbena.test.seed", 7174);

    private Soak() {}

    static long sizeOr(long quick) {
        return Long.getLong("verbena.test.soak", quick);
    }

    /** Prints a figure for the soak's log. */
    static void report(String format, Object... arguments) {
        if (IS_ON) {
            System.out.println("soak: " + Rig.DEVICE + ": " + format.formatted(arguments));
        }
    }
}
