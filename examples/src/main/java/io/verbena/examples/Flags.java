package io.verbena.examples;

import java.util.HashMap;
import java.util.Map;

/** Reads command lines in the style of rdma-core's tools, such as {@code -s 192.0.2.1 -p7471}. */
final class Flags {
    private Flags() {}

    /** Returns the defaults, with the values that {@code args} gives in their place. */
    static Map<Character, String> parse(String[] args, String usage, Map<Character, String> defaults) {
        Map<Character, String> values = new HashMap<>(defaults);
        for (int i = 0; i < args.length; i++) {
            String flag = args[i];
            boolean known = flag.length() >= 2 && flag.charAt(0) == '-' && defaults.containsKey(flag.charAt(1));
            if (!known || (flag.length() == 2 && i + 1 == args.length)) {
                throw new IllegalArgumentException("Usage: " + usage);
            }
            values.put(flag.charAt(1), flag.length() > 2 ? flag.substring(2) : args[++i]);
        }
        return values;
    }
}
