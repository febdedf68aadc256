package io.verbena.internal.jni;

import java.lang.reflect.Field;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/** Tells the buffers whose memory lives as long as they do from those whose memory can vanish under a device. */
public final class DirectBuffers {
    private DirectBuffers() {}

    public static void requireDirect(ByteBuffer buffer) {
        if (!buffer.isDirect()) {
            throw refusal("it is on the Java heap, where it can move");
        }
    }

    public static boolean mapsFile(ByteBuffer buffer) {
        return field(buffer, "fd") != null;
    }

    public static void requireSelfOwned(ByteBuffer buffer) {
        requireDirect(buffer);
        if (field(buffer, "segment") != null) {
            throw refusal("it views a MemorySegment, whose arena can free it");
        }

        // A slice or a duplicate names the buffer that it came from; that one has a cleaner if it owns the memory.
        Object root = field(buffer, "att") instanceof ByteBuffer origin ? origin : buffer;
        if (field(root, "cleaner") == null) {
            throw refusal("native code owns its memory, and can free it");
        }
    }

    private static @Nullable Object field(Object buffer, String name) {
        for (Class<?> type = buffer.getClass(); type != null; type = type.getSuperclass()) {
            for (Field field : type.getDeclaredFields()) {
                if (field.getName().equals(name) && !field.getType().isPrimitive()) {
                    return Native.readField(buffer, field);
                }
            }
        }
        throw refusal("this JDK does not show who owns its memory");
    }

    private static IllegalArgumentException refusal(String why) {
        return new IllegalArgumentException("Cannot register the buffer: " + why
                + ". Use ProtectionDomain.allocate, or a buffer from ByteBuffer.allocateDirect; registerUnsafe"
                + " takes any direct one.");
    }
}
