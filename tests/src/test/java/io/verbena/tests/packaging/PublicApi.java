package io.verbena.tests.packaging;

import static java.util.stream.Collectors.joining;

import java.io.IOException;
import java.lang.module.ModuleDescriptor;
import java.lang.reflect.Executable;
import java.lang.reflect.Field;
import java.lang.reflect.Member;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.Type;
import java.lang.reflect.TypeVariable;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.function.Predicate;
import java.util.jar.JarEntry;
import java.util.jar.JarFile;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import java.util.zip.ZipFile;

/**
 * Lists an API, one guarantee a line. An addition only adds lines, and a breaking change removes at least one.
 *
 * <p>It runs from source, on the new JDK so that it sees the whole of a multi-release jar.
 */
final class PublicApi {
    private static final Pattern C_DECLARATION =
            Pattern.compile("(?m)^#define \\w+ .+$|^typedef struct[^}]*}[^;]*;|^\\w[\\w *]*\\([^)]*\\);");

    private PublicApi() {}

    /** Takes a jar and a C header. */
    public static void main(String[] args) throws Exception {
        ofJar(Path.of(args[0])).forEach(System.out::println);
        ofHeader(Files.readString(Path.of(args[1]))).forEach(System.out::println);
    }

    static List<String> ofHeader(String header) {
        return C_DECLARATION
                .matcher(header.replaceAll("//.*", ""))
                .results()
                .map(MatchResult::group)
                .map(declaration -> declaration.replaceAll("(?<=[ *])\\w+(?=[,)])", "")) // Parameters' names.
                .map(declaration -> "C: " + declaration.replaceAll("\\s+", " ").replaceAll(" (?=[,)])", ""))
                .toList();
    }

    static SortedSet<String> ofJar(Path path) throws IOException, ReflectiveOperationException {
        var lines = new TreeSet<String>();
        Predicate<Class<?>> isExported = exportsOf(path);
        try (var jar = new JarFile(path.toFile(), false, ZipFile.OPEN_READ, Runtime.version());
                var loader =
                        new URLClassLoader(new URL[] {path.toUri().toURL()}, ClassLoader.getPlatformClassLoader())) {
            for (String file : jar.versionedStream().map(JarEntry::getName).toList()) {
                if (file.endsWith(".class") && !file.equals("module-info.class")) {
                    Class<?> type = loader.loadClass(file.replace(".class", "").replace('/', '.'));
                    if (isExported.test(type) && isVisible(type)) {
                        describe(type, isExported).forEach(line -> lines.add(type.getName() + ": " + line));
                    }
                }
            }
        }
        return lines;
    }

    /** Accepts the JDK's classes and those that the jar exports. A jar with no module descriptor exports them all. */
    private static Predicate<Class<?>> exportsOf(Path path) throws IOException {
        try (var jar = new JarFile(path.toFile(), false, ZipFile.OPEN_READ, Runtime.version())) {
            JarEntry descriptor = jar.getJarEntry("module-info.class");
            if (descriptor == null) {
                return type -> true;
            }
            List<String> packages = ModuleDescriptor.read(jar.getInputStream(descriptor)).exports().stream()
                    .filter(export -> !export.isQualified())
                    .map(ModuleDescriptor.Exports::source)
                    .toList();
            return type -> type.getModule().isNamed() || packages.contains(type.getPackageName());
        }
    }

    private static List<String> describe(Class<?> type, Predicate<Class<?>> isExported) throws IllegalAccessException {
        var lines = new ArrayList<String>();
        lines.add(variables(type.getTypeParameters()) + (type.isInterface() ? "interface" : "class"));
        for (Class<?> ancestor : withSupertypes(type).toList()) {
            supertypes(ancestor)
                    .filter(supertype -> isNameable(supertype, isExported))
                    .forEach(name -> lines.add("is " + name.getTypeName()));
            for (Field field : visible(ancestor.getDeclaredFields()).toList()) {
                lines.add(describe(field));
            }
            visible(ancestor.getDeclaredMethods())
                    .filter(method -> !isMethodOfObject(method))
                    .forEach(method -> lines.add(describe(method)));
        }
        boolean hasConstructor =
                visible(type.getDeclaredConstructors()).findAny().isPresent();
        visible(type.getDeclaredConstructors())
                .forEach(constructor -> lines.add(modifiers(constructor) + "new" + parameters(constructor)));
        if (hasConstructor && !Modifier.isAbstract(type.getModifiers())) {
            lines.add("can be instantiated");
        }
        if ((hasConstructor || type.isInterface()) && !type.isSealed() && !Modifier.isFinal(type.getModifiers())) {
            List<Method> methods = withSupertypes(type)
                    .flatMap(ancestor -> visible(ancestor.getDeclaredMethods()))
                    .toList();
            // They share a line, because one more would break every subclass.
            lines.add(Stream.concat(methods.stream(), Arrays.stream(type.getMethods()))
                    .filter(method -> Modifier.isAbstract(method.getModifiers()))
                    .map(method -> method.getName() + parameters(method))
                    .distinct()
                    .sorted()
                    .collect(joining(", ", "can be extended, given [", "]")));
            methods.stream()
                    .filter(method -> (method.getModifiers() & (Modifier.FINAL | Modifier.STATIC)) == 0)
                    .filter(method -> !isMethodOfObject(method))
                    .forEach(method -> lines.add("can override " + method.getName() + parameters(method)));
        }
        return lines;
    }

    private static String describe(Field field) throws IllegalAccessException {
        boolean isFinal = Modifier.isFinal(field.getModifiers());
        String text = modifiers(field) + (isFinal ? "" : "writable ")
                + field.getGenericType().getTypeName() + " " + field.getName();
        // Callers have a constant's value compiled into them.
        if (isFinal
                && Modifier.isStatic(field.getModifiers())
                && (field.getType().isPrimitive() || field.getType() == String.class)) {
            field.setAccessible(true);
            return text + " = " + field.get(null);
        }
        return text;
    }

    private static String describe(Method method) {
        return modifiers(method) + variables(method.getTypeParameters())
                + method.getGenericReturnType().getTypeName() + " " + method.getName() + parameters(method);
    }

    private static String modifiers(Member member) {
        int kept = member.getModifiers() & (Modifier.PROTECTED | Modifier.STATIC);
        return kept == 0 ? "" : Modifier.toString(kept) + " ";
    }

    private static String parameters(Executable code) {
        String list = names(code.getGenericParameterTypes()).collect(joining(", "));
        String thrown = names(code.getGenericExceptionTypes()).sorted().collect(joining(", "));
        return "(" + (code.isVarArgs() ? list.replaceFirst("\\[]$", "...") : list) + ")"
                + (thrown.isEmpty() ? "" : " throws " + thrown);
    }

    private static String variables(TypeVariable<?>[] variables) {
        return variables.length == 0
                ? ""
                : Arrays.stream(variables)
                        .map(variable -> variable + " extends "
                                + names(variable.getBounds()).collect(joining(" & ")))
                        .collect(joining(", ", "<", "> "));
    }

    private static Stream<String> names(Type[] types) {
        return Arrays.stream(types).map(Type::getTypeName);
    }

    /** A type and those of its supertypes that are in the jar. */
    private static Stream<Class<?>> withSupertypes(Class<?> type) {
        Stream<Class<?>> above = Stream.concat(Stream.ofNullable(type.getSuperclass()), Stream.of(type.getInterfaces()))
                .filter(parent -> parent.getClassLoader() == type.getClassLoader())
                .flatMap(PublicApi::withSupertypes);
        return Stream.concat(Stream.of(type), above);
    }

    private static Stream<Type> supertypes(Class<?> type) {
        return Stream.concat(Stream.ofNullable(type.getGenericSuperclass()), Stream.of(type.getGenericInterfaces()));
    }

    private static boolean isNameable(Type type, Predicate<Class<?>> isExported) {
        Class<?> raw = (Class<?>) (type instanceof ParameterizedType generic ? generic.getRawType() : type);
        return raw != Object.class && isExported.test(raw) && isVisible(raw);
    }

    private static boolean isVisible(Class<?> type) {
        return isVisible(type.getModifiers())
                && (type.getEnclosingClass() == null || isVisible(type.getEnclosingClass()));
    }

    private static boolean isVisible(int modifiers) {
        return Modifier.isPublic(modifiers) || Modifier.isProtected(modifiers);
    }

    private static <T extends Member> Stream<T> visible(T[] members) {
        return Arrays.stream(members).filter(member -> isVisible(member.getModifiers()) && !member.isSynthetic());
    }

    /** Every type has these, whether or not it overrides them. */
    private static boolean isMethodOfObject(Method method) {
        return Arrays.stream(Object.class.getMethods())
                .anyMatch(own -> own.getName().equals(method.getName())
                        && Arrays.equals(own.getParameterTypes(), method.getParameterTypes()));
    }
}
