package io.verbena.tests.support;

import java.nio.ByteBuffer;

/** Calls newer JDK methods by reflection, since the tests are compiled for JDK 17. */
public final class NewJdk {
    private NewJdk() {}

    /** Calls {@code Thread.startVirtualThread}. */
    public static Thread startVirtualThread(Runnable task) {
        try {
            return (Thread)
                    Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task);
        } catch (ReflectiveOperationException e) {
            throw new AssertionError(e);
        }
    }

    /** Returns a view of a memory segment from an automatic arena. */
    public static ByteBuffer arenaBuffer(long size) throws ReflectiveOperationException {
        Class<?> arena = Class.forName("java.lang.foreign.Arena");
        Object segment = arena.getMethod("allocate", long.class)
                .invoke(arena.getMethod("ofAuto").invoke(null), size);
        return (ByteBuffer) Class.forName("java.lang.foreign.MemorySegment")
                .getMethod("asByteBuffer")
                .invoke(segment);
    }
}
