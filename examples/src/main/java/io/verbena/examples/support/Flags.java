package io.verbena.examples.support;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** Reads command lines in the style of rdma-core's tools, such as {@code -s 192.0.2.1 -p7471 -e host}. */
public final class Flags {
    private final Map<Character, List<String>> values = new HashMap<>();
    private final List<String> operands = new ArrayList<>();
    private final String usage;

    /**
     * Parses the arguments. The usage text says what is allowed: {@code [-p PORT]} takes a value, {@code [-e]} takes
     * none, and {@code [HOST]} is an operand.
     */
    public Flags(String[] args, String usage) {
        this(args, usage, usage.endsWith("[HOST]") ? 1 : 0);
    }

    /** Parses arguments with up to {@code maxOperands} operands. After {@code --}, every word is an operand. */
    public Flags(String[] args, String usage, int maxOperands) {
        this.usage = usage;
        boolean hasFlags = true;
        for (int i = 0; i < args.length; i++) {
            String word = args[i];
            if (hasFlags && word.equals("--")) {
                hasFlags = false;
            } else if (!hasFlags || word.length() < 2 || word.charAt(0) != '-') {
                require(operands.size() < maxOperands);
                operands.add(word);
            } else if (usage.contains("[" + word + "]")) {
                add(word.charAt(1), "");
            } else {
                require(usage.contains(word.substring(0, 2) + " ") && (word.length() > 2 || i + 1 < args.length));
                add(word.charAt(1), word.length() > 2 ? word.substring(2) : args[++i]);
            }
        }
    }

    private void add(char flag, String value) {
        values.computeIfAbsent(flag, unused -> new ArrayList<>()).add(value);
    }

    /** Fails with the usage text unless the condition holds. */
    public void require(boolean condition) {
        if (!condition) {
            throw new IllegalArgumentException("Usage: " + usage);
        }
    }

    /** Returns whether the flag was given. */
    public boolean has(char flag) {
        return values.containsKey(flag);
    }

    /** Returns the flag's last value, or the fallback if it was not given. */
    public String text(char flag, String fallback) {
        return has(flag) ? all(flag).get(all(flag).size() - 1) : fallback;
    }

    /** Returns each value of a flag that may be repeated. */
    public List<String> all(char flag) {
        return values.getOrDefault(flag, List.of());
    }

    /** Returns the flag's value as a number in the given range, or the fallback if it was not given. */
    public int number(char flag, int fallback, int min, int max) {
        int value = has(flag) ? Integer.decode(text(flag, "")) : fallback;
        if (value < min || value > max) {
            throw new IllegalArgumentException(
                    "-" + flag + " must be from " + min + " to " + max + ", not " + value + ".");
        }
        return value;
    }

    /** Returns the value of {@code -p}, or the fallback if it was not given. */
    public int port(int fallback) {
        return number('p', fallback, 0, 65_535);
    }

    /** Returns whether the operands are this command and {@code count} more. */
    public boolean is(String command, int count) {
        return operands.size() == count + 1 && operands.get(0).equals(command);
    }

    /** Returns an operand, counting from 0. */
    public String operand(int index) {
        return operands.get(index);
    }

    /** Returns the first operand, if there is one. */
    public Optional<String> host() {
        return operands.stream().findFirst();
    }
}
