package io.verbena.tests.fuzz;

import io.verbena.Access;
import io.verbena.LeasedBuffer;
import io.verbena.ReadBatch;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.reflect.Array;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.Type;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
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

/** Calls a random method of the exported API with random arguments. Reflection finds new methods by itself. */
final class ReflectiveCaller {
    /**
     * The methods that trust a raw address or descriptor, take the device or the huge pages from other tests, bind a
     * port of the caller's choice, or wait for seconds. Host names and socket addresses are never made up, so calls
     * reach only the test's own listeners.
     */
    private static final Pattern EXCLUDED = Pattern.compile(
            ".*\\.(registerUnsafe|registerDmaBuf|takePortDown|allocateHuge)\\(.*"
                + "|.*\\.(listen|openTagged|openRpcServer)\\(int[,)].*|.*Connection\\.(connect|accept)\\([^,]*\\).*");

    private static final Set<String> CLOSING_METHODS = Set.of("close", "closeAsync", "disconnect", "reset", "remove");
    private static final long[] BOUNDARY_VALUES = {
        0, 0, 1, 1, 2, 7, 8, 8, 16, 64, 240, 241, 2048, 2049, 8191, 8192, 70_000, -1
    };

    /** The methods that have returned normally at least once. */
    final Set<Method> returned = ConcurrentHashMap.newKeySet();

    private final Map<Class<?>, List<Method>> methods = new ConcurrentHashMap<>();
    private final Path file;
    private final Oracle oracle;

    /** An interrupt closes a channel, so each thread has its own. */
    private final ThreadLocal<FileChannel> channels = new ThreadLocal<>();

    /** {@code file} is for the methods that map or read one. */
    ReflectiveCaller(Path file, Oracle oracle) {
        this.file = file;
        this.oracle = oracle;
    }

    /** Most arguments come from {@code fixture}, and a few from another one. */
    void make(Fixture fixture, Supplier<Fixture> otherFixture, Random random) throws Exception {
        Object target = fixture.anything();
        List<Method> all = methods.computeIfAbsent(Fixture.typeOf(target), ReflectiveCaller::methodsOf);
        if (all.isEmpty()) {
            throw new Fixture.NothingToCall(Method.class);
        }
        Method method = all.get(random.nextInt(all.size()));
        if (CLOSING_METHODS.contains(method.getName()) && random.nextInt(8) != 0) {
            throw new Fixture.NothingToCall(Method.class);
        }
        // Another thread may end the loan at any moment, and a view outlives it.
        if (target instanceof LeasedBuffer && method.getName().matches("put.*|buffer") && !oracle.allowsStaleWrites) {
            throw new Fixture.NothingToCall(Method.class);
        }
        Object[] arguments = Stream.of(method.getGenericParameterTypes())
                .map(type -> argument(type, random.nextInt(20) == 0 ? otherFixture.get() : fixture, random))
                .toArray();
        try {
            Object result = method.invoke(target, arguments);
            returned.add(method);
            if (!(result instanceof Number || result instanceof String || result instanceof Boolean)) {
                fixture.keep(result);
            }
        } catch (InvocationTargetException e) {
            throw e.getCause() instanceof Exception thrown ? thrown : e;
        }
    }

    private static List<Method> methodsOf(Class<?> type) {
        return Stream.of(type.getMethods())
                .filter(method -> isOurs(method.getDeclaringClass()) && !Modifier.isStatic(method.getModifiers()))
                .filter(method -> !EXCLUDED.matcher(method.toString()).matches())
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
                || Set.of(Duration.class, ByteBuffer.class, Path.class, FileChannel.class, List.class, Set.class)
                        .contains(type);
    }

    private Object argument(Type generic, Fixture fixture, Random random) {
        if (generic instanceof ParameterizedType collection) {
            List<Object> elements = some(collection.getActualTypeArguments()[0], fixture, random);
            return collection.getRawType() == Set.class ? new HashSet<>(elements) : elements;
        }
        Class<?> type = (Class<?>) generic;
        long boundary = BOUNDARY_VALUES[random.nextInt(BOUNDARY_VALUES.length)];
        int size = (int) Math.abs(boundary);
        boolean isExtreme = random.nextInt(16) == 0;
        return switch (type.getSimpleName()) {
            case "long" -> Long.valueOf(isExtreme ? Long.MAX_VALUE + random.nextInt(-8, 8) : boundary);
            case "int" -> Integer.valueOf(isExtreme ? Integer.MAX_VALUE + random.nextInt(-8, 8) : (int) boundary);
            case "short" -> Short.valueOf((short) boundary);
            case "byte" -> Byte.valueOf((byte) boundary);
            case "double" -> Double.valueOf(random.nextDouble(-0.1, 1.1));
            case "boolean" -> Boolean.valueOf(random.nextBoolean());
            case "byte[]" -> new byte[size];
            case "Duration" -> Duration.ofNanos(boundary);
            case "Path" -> file;
            case "FileChannel" -> channel();
            case "ByteBuffer" -> buffer(size, fixture, random);
            // One thread uses a batch at a time, so it must not come from the shared fixture.
            case "ReadBatch" -> new ReadBatch();
            default -> {
                if (type.isArray()) {
                    List<Object> elements = some(type.getComponentType(), fixture, random);
                    yield elements.toArray((Object[]) Array.newInstance(type.getComponentType(), 0));
                }
                yield type.isEnum()
                        ? type.getEnumConstants()[random.nextInt(type.getEnumConstants().length)]
                        : fixture.any(type);
            }
        };
    }

    private FileChannel channel() {
        try {
            if (channels.get() == null || !channels.get().isOpen()) {
                channels.set(FileChannel.open(file));
            }
            return channels.get();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private List<Object> some(Type type, Fixture fixture, Random random) {
        return Stream.generate(() -> argument(type, fixture, random))
                .limit(random.nextInt(4))
                .toList();
    }

    private static ByteBuffer buffer(int size, Fixture fixture, Random random) {
        return switch (random.nextInt(4)) {
            case 0 -> ByteBuffer.allocate(size);
            case 1 -> ByteBuffer.allocateDirect(size);
            case 2 -> ByteBuffer.allocateDirect(size).asReadOnlyBuffer();
            // A view that may have outlived its region or its lease.
            default -> fixture.any(ByteBuffer.class).duplicate();
        };
    }
}
