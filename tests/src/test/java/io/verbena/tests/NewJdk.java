package io.verbena.tests;

import java.nio.ByteBuffer;

/** Reaches what JDK 17, which compiles the tests, does not have. */
final class NewJdk {
    private NewJdk() {}

    static Thread startVirtualThread(Runnable task) {
        try {
            return (Thread)
                    Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task);
        } catch (ReflectiveOperationException e) {
            throw new AssertionError(e);
        }
    }

    static ByteBuffer arenaBuffer(long size) throws ReflectiveOperationException {
        Class<?> arena = Class.forName("java.lang.foreign.Arena");
        Object segment = arena.getMethod("allocate", long.class)
                .invoke(arena.getMethod("ofAuto").invoke(null), size);
        return (ByteBuffer) Class.forName("java.lang.foreign.MemorySegment")
                .getMethod("asByteBuffer")
                .invoke(segment);
    }
}
