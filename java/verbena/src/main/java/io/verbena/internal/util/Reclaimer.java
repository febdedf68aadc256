package io.verbena.internal.util;

import io.verbena.internal.jni.Native;
import io.verbena.internal.jni.NativeMemory;
import java.lang.ref.Cleaner;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Reports an object that is collected while it is open, and closes it once nothing uses it. Threads may share one.
 *
 * <p>Nothing that is passed here, other than the owner itself, may lead back to the owner: it would never be collected.
 */
public final class Reclaimer {
    /** Those that were dropped and are still in use. Only the cleaner's thread touches it. */
    private static final List<Reclaimer> KEPT = new ArrayList<>();

    private static boolean isSweepDue;

    /** All that is let go of on closing. The parents are there to stay reachable. */
    private record Duty(String noun, Runnable close, Throwable origin, List<Object> parents) {}

    private final AtomicReference<@Nullable Duty> duty;
    private final Cleaner.Cleanable registration;
    private volatile BooleanSupplier isInUse = () -> false;
    private volatile @Nullable Reclaimer container;
    private volatile @Nullable Consumer<String> reporter;

    /** {@code close} must not wait for long. The {@code parents} are not collected while the owner is open. */
    public Reclaimer(Object owner, String noun, Runnable close, Object... parents) {
        duty = new AtomicReference<>(new Duty(noun, close, new Throwable("It was made here."), List.of(parents)));
        registration = NativeMemory.CLEANER.register(owner, this::dropped);
    }

    /** For an owner that is one native handle. */
    public Reclaimer(Object owner, String noun, long handle) {
        this(owner, noun, () -> Native.close(handle));
    }

    /** Puts off closing for as long as this holds. It is asked again after each garbage collection. */
    public Reclaimer keptWhile(BooleanSupplier condition) {
        isInUse = condition;
        return this;
    }

    /** For an object that counts as closed once another is. */
    public Reclaimer within(Reclaimer outer) {
        container = outer;
        return this;
    }

    /** Sends the report there, unless that is null, in place of the logger. */
    public Reclaimer reportingTo(@Nullable Consumer<String> lines) {
        reporter = lines;
        return this;
    }

    public boolean isOpen() {
        Reclaimer outer = container;
        return duty.get() != null && (outer == null || outer.isOpen());
    }

    /** Runs the closing action, the first time only. */
    public void close() {
        Duty last = duty.getAndSet(null);
        dismiss();
        if (last != null) {
            last.close.run();
        }
    }

    /** For an owner that has closed in its own way. */
    public void dismiss() {
        duty.set(null);
        isInUse = () -> false;
        registration.clean();
    }

    private void dropped() {
        Duty last = duty.get();
        if (last == null || !isOpen()) {
            return;
        }
        boolean isKept = !closeIfUnused();
        if (isKept) {
            KEPT.add(this);
            sweepLater();
        }
        String fate = isKept ? "It is still in use, and will be closed once it is not." : "It has been closed.";
        String report = last.noun + " was dropped without being closed. " + fate + " Close it when it is done with.";
        Consumer<String> lines = reporter;
        if (lines != null) {
            lines.accept(report);
        } else {
            Warnings.log(report, last.origin);
        }
    }

    private boolean closeIfUnused() {
        if (isOpen() && isInUse.getAsBoolean()) {
            return false;
        }
        close();
        return true;
    }

    private static void sweepLater() {
        if (!isSweepDue && !KEPT.isEmpty()) {
            isSweepDue = true;
            NativeMemory.CLEANER.register(new Object(), () -> {
                isSweepDue = false;
                KEPT.removeIf(Reclaimer::closeIfUnused);
                sweepLater();
            });
        }
    }
}
