package io.verbena.tests.fuzz;

import io.verbena.Access;
import io.verbena.ReadBatch;
import java.lang.reflect.Array;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.Type;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Calls any public method of one of Verbena's objects, with any arguments. New methods are covered as they come. */
final class ReflectiveCaller {
    /**
     * Those that trust a raw address or descriptor, take the device or the huge pages from other tests, bind a port of
     * the caller's choice, or wait for seconds. Host names and socket addresses are never made up, so no call leaves
     * the test's own listeners.
     */
    private static final Pattern LEFT_OUT =
            Pattern.compile(".*\\.(registerUnsafe|registerDmaBuf|takePortDown|allocateHuge)\\(.*"
                    + "|.*\\.(listen|openTagged)\\(int\\).*|.*Connection\\.(connect|accept)\\([^,]*\\).*");

    private static final Set<String> ENDINGS = Set.of("close", "closeAsync", "disconnect", "reset", "remove");
    private static final long[] EDGES = {0, 0, 1, 1, 2, 7, 8, 8, 16, 64, 240, 241, 2048, 2049, 8191, 8192, 70_000, -1};

    /** The methods that have returned, and not only thrown. */
    final Set<Method> returned = ConcurrentHashMap.newKeySet();

    private final Map<Class<?>, List<Method>> methods = new ConcurrentHashMap<>();
    private final Path file;

    /** {@code file} is for the methods that map one. */
    ReflectiveCaller(Path file) {
        this.file = file;
    }

    /** Most arguments come from the scene, and a few from a {@code stranger}. */
    void make(Fixture scene, Supplier<Fixture> stranger, Random random) throws Exception {
        Object target = scene.anything();
        List<Method> all = methods.computeIfAbsent(Fixture.typeOf(target), ReflectiveCaller::methodsOf);
        if (all.isEmpty()) {
            throw new Fixture.Lacking(Method.class);
        }
        Method method = all.get(random.nextInt(all.size()));
        if (ENDINGS.contains(method.getName()) && random.nextInt(8) != 0) {
            throw new Fixture.Lacking(Method.class);
        }
        Object[] arguments = Stream.of(method.getGenericParameterTypes())
                .map(type -> argument(type, random.nextInt(20) == 0 ? stranger.get() : scene, random))
                .toArray();
        try {
            Object result = method.invoke(target, arguments);
            returned.add(method);
            if (!(result instanceof Number || result instanceof String || result instanceof Boolean)) {
                scene.keep(result);
            }
        } catch (InvocationTargetException e) {
            throw e.getCause() instanceof Exception thrown ? thrown : e;
        }
    }

    private static List<Method> methodsOf(Class<?> type) {
        return Stream.of(type.getMethods())
                .filter(method -> isOurs(method.getDeclaringClass()) && !Modifier.isStatic(method.getModifiers()))
                .filter(method -> !LEFT_OUT.matcher(method.toString()).matches())
                .filter(method -> Stream.of(method.getParameterTypes()).allMatch(ReflectiveCaller::canBeMade))
                .sorted(Comparator.comparing(Method::toString))
                .toList();
    }

    private static boolean isOurs(Class<?> type) {
        return type.getPackageName().equals(Access.class.getPackageName());
    }

    private static boolean canBeMade(Class<?> type) {
        return type.isPrimitive()
                || type.isArray()
                || isOurs(type)
                || Set.of(Duration.class, ByteBuffer.class, Path.class, List.class, Set.class)
                        .contains(type);
    }

    private Object argument(Type generic, Fixture scene, Random random) {
        if (generic instanceof ParameterizedType collection) {
            List<Object> elements = some(collection.getActualTypeArguments()[0], scene, random);
            return collection.getRawType() == Set.class ? new HashSet<>(elements) : elements;
        }
        Class<?> type = (Class<?>) generic;
        long edge = EDGES[random.nextInt(EDGES.length)];
        int size = (int) Math.abs(edge);
        boolean isExtreme = random.nextInt(16) == 0;
        return switch (type.getSimpleName()) {
            case "long" -> Long.valueOf(isExtreme ? Long.MAX_VALUE + random.nextInt(-8, 8) : edge);
            case "int" -> Integer.valueOf(isExtreme ? Integer.MAX_VALUE + random.nextInt(-8, 8) : (int) edge);
            case "short" -> Short.valueOf((short) edge);
            case "byte" -> Byte.valueOf((byte) edge);
            case "double" -> Double.valueOf(random.nextDouble(-0.1, 1.1));
            case "boolean" -> Boolean.valueOf(random.nextBoolean());
            case "byte[]" -> new byte[size];
            case "Duration" -> Duration.ofNanos(edge);
            case "Path" -> file;
            case "ByteBuffer" -> buffer(size, scene, random);
            // One thread uses a batch at a time, so the plays make their own.
            case "ReadBatch" -> new ReadBatch();
            default -> {
                if (type.isArray()) {
                    List<Object> elements = some(type.getComponentType(), scene, random);
                    yield elements.toArray((Object[]) Array.newInstance(type.getComponentType(), 0));
                }
                yield type.isEnum()
                        ? type.getEnumConstants()[random.nextInt(type.getEnumConstants().length)]
                        : scene.any(type);
            }
        };
    }

    private List<Object> some(Type type, Fixture scene, Random random) {
        return Stream.generate(() -> argument(type, scene, random))
                .limit(random.nextInt(4))
                .toList();
    }

    private static ByteBuffer buffer(int size, Fixture scene, Random random) {
        return switch (random.nextInt(4)) {
            case 0 -> ByteBuffer.allocate(size);
            case 1 -> ByteBuffer.allocateDirect(size);
            case 2 -> ByteBuffer.allocateDirect(size).asReadOnlyBuffer();
            // A view that may have outlived its region or its lease.
            default -> scene.any(ByteBuffer.class).duplicate();
        };
    }
}
