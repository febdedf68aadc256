package io.verbena.internal.util;

import java.time.Duration;
import java.util.function.LongFunction;
import java.util.stream.IntStream;

/** Checks the numbers that options are given, and converts them to a device's codes. */
public final class Settings {
    private static final long ACK_TIMEOUT_UNIT_NANOS = 4096;
    private static final int LAST_TIMER_CODE = 31;

    private Settings() {}

    public static int within(int value, int least, int most, String what) {
        if (value < least || value > most) {
            String range = most == Integer.MAX_VALUE ? least + " or more" : least + " to " + most;
            throw new IllegalArgumentException("Cannot set the " + what + " to " + value + ". Use " + range + ".");
        }
        return value;
    }

    public static int atLeast(int value, int least, String what) {
        return within(value, least, Integer.MAX_VALUE, what);
    }

    public static int mtu(int bytes) {
        if (bytes < 256 || bytes > 4096 || Integer.bitCount(bytes) != 1) {
            throw new IllegalArgumentException(
                    "Cannot set the MTU to " + bytes + ". Use 256, 512, 1024, 2048 or 4096.");
        }
        return bytes;
    }

    /** Returns a copy of a record with one field changed. */
    public static long[] with(long[] fields, int index, long value) {
        long[] changed = fields.clone();
        changed[index] = value;
        return changed;
    }

    /** Zero stands for no timeout, in both directions. */
    public static Duration ackTimeout(long code) {
        return Duration.ofNanos(code == 0 ? 0 : ACK_TIMEOUT_UNIT_NANOS << code);
    }

    public static int ackTimeoutCode(Duration timeout) {
        return timeout.isZero() ? 0 : roundUp(timeout, LAST_TIMER_CODE, Settings::ackTimeout, "ACK timeout");
    }

    /** Code 0 is the longest, and stands where 32 would. */
    public static Duration receiverRetryTimer(long code) {
        long step = code == 0 ? LAST_TIMER_CODE + 1 : code;
        return Duration.ofNanos((step % 2 == 0 || step == 1 ? 10_000L : 15_000L) << (step / 2));
    }

    public static int receiverRetryTimerCode(Duration delay) {
        return roundUp(delay, LAST_TIMER_CODE + 1, Settings::receiverRetryTimer, "receiver retry timer")
                & LAST_TIMER_CODE;
    }

    private static int roundUp(Duration wanted, int last, LongFunction<Duration> meaning, String what) {
        return IntStream.rangeClosed(1, last)
                .filter(code -> !wanted.isNegative() && meaning.apply(code).compareTo(wanted) >= 0)
                .findFirst()
                .orElseThrow(() -> new IllegalArgumentException("Cannot set the " + what + " to " + wanted
                        + ". Use 0 to " + meaning.apply(last).toMillis() + " ms."));
    }
}
