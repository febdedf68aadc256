package io.verbena.cli.support;

import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;

/** Writes JSON. */
public final class Json {
    private Json() {}

    /** Writes maps as objects and lists as arrays, numbers as they are, and anything else as a string. */
    public static String of(Object value) {
        if (value instanceof Map<?, ?> fields) {
            return fields.entrySet().stream()
                    .map(field -> of(field.getKey()) + ":" + of(field.getValue()))
                    .collect(Collectors.joining(",", "{", "}"));
        }
        if (value instanceof List<?> elements) {
            return elements.stream().map(Json::of).collect(Collectors.joining(",", "[", "]"));
        }
        return value instanceof Number ? value.toString() : quote(value.toString());
    }

    /** Writes a string. */
    public static String quote(String text) {
        return text.chars()
                .mapToObj(each -> each < ' ' || each > '~' || each == '"' || each == '\\'
                        ? "\\u%04x".formatted(each)
                        : Character.toString(each))
                .collect(Collectors.joining("", "\"", "\""));
    }
}
