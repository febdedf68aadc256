package io.verbena.internal.jni;

import io.verbena.RdmaException;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.security.AccessController;
import java.security.PrivilegedAction;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Creates the API's exceptions. Their constructors are package-private, so that they are no part of the API, and the
 * internal packages reach them through method handles.
 */
public final class Exceptions {
    private static final Map<Class<?>, MethodHandle> CONSTRUCTORS = new ConcurrentHashMap<>();

    private Exceptions() {}

    public static <E extends RdmaException> E create(Class<E> type, String message) {
        MethodHandle constructor = CONSTRUCTORS.computeIfAbsent(type, Exceptions::findPrivileged);
        try {
            return type.cast((RdmaException) constructor.invokeExact(message));
        } catch (RuntimeException | Error e) {
            throw e;
        } catch (Throwable undeclared) {
            throw new IllegalStateException(undeclared);
        }
    }

    /** The program that meets a failure need not have the permission for a private lookup. */
    @SuppressWarnings("removal") // From JDK 24 on there is never a security manager.
    private static MethodHandle findPrivileged(Class<?> type) {
        return AccessController.doPrivileged((PrivilegedAction<MethodHandle>) () -> constructorOf(type));
    }

    private static MethodHandle constructorOf(Class<?> type) {
        try {
            return MethodHandles.privateLookupIn(type, MethodHandles.lookup())
                    .findConstructor(type, MethodType.methodType(void.class, String.class))
                    .asType(MethodType.methodType(RdmaException.class, String.class));
        } catch (ReflectiveOperationException e) {
            throw new LinkageError(type.getName() + " has no constructor that takes only a message.", e);
        }
    }
}
