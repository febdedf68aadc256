package io.verbena;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * Which connections use RDMA, in the format of IBM's JSOR. There is one rule a line, and {@code #} starts a comment.
 *
 * <pre>
 * rdma connect HOST[/PREFIX] PORTS
 * rdma bind    HOST[/PREFIX] PORTS
 * rdma accept  HOST[/PREFIX] PORTS CLIENTS
 * </pre>
 *
 * <p>PORTS is {@code *}, a port, or a range such as {@code 7000-7010} or {@code 7000-*}. CLIENTS is {@code *}, {@code
 * any}, {@code all}, or a list of {@code HOST[/PREFIX]}. Host names are looked up once, when the rules are read. Rules
 * are immutable.
 */
public final class SocketRules {
    private static final int LAST_PORT = 65_535;

    private enum Kind {
        CONNECT,
        BIND,
        ACCEPT
    }

    private record Rule(Kind kind, Network host, int firstPort, int lastPort, List<Network> clients) {
        boolean covers(InetSocketAddress address) {
            boolean isEverywhere = kind != Kind.CONNECT && address.getAddress().isAnyLocalAddress();
            return (isEverywhere || host.contains(address.getAddress()))
                    && firstPort <= address.getPort()
                    && address.getPort() <= lastPort;
        }
    }

    private final List<Rule> rules;

    private SocketRules(List<Rule> rules) {
        this.rules = rules;
    }

    /** Returns rules that every connection matches. */
    static SocketRules everything() {
        return new SocketRules(Stream.of(Kind.CONNECT, Kind.BIND)
                .map(kind -> new Rule(kind, Network.ANY, 0, LAST_PORT, List.of(Network.ANY)))
                .toList());
    }

    /**
     * Reads a file in UTF-8, or in UTF-16 with a byte-order mark.
     *
     * @throws IllegalArgumentException for a bad line, with its number and what was expected
     */
    public static SocketRules read(Path file) throws IOException {
        byte[] bytes = Files.readAllBytes(file);
        boolean isUtf16 = bytes.length > 0 && Byte.toUnsignedInt(bytes[0]) >= 0xfe;
        return parse(new String(bytes, isUtf16 ? StandardCharsets.UTF_16 : StandardCharsets.UTF_8), file + ", line ");
    }

    /**
     * Reads rules from text.
     *
     * @throws IllegalArgumentException for a bad line, with its number and what was expected
     */
    public static SocketRules parse(String text) {
        return parse(text, "Line ");
    }

    private static SocketRules parse(String text, String place) {
        List<Rule> rules = new ArrayList<>();
        List<String> lines = text.lines().toList();
        for (int index = 0; index < lines.size(); index++) {
            String line = lines.get(index).split("#", 2)[0].toLowerCase(Locale.ROOT);
            List<String> fields = Pattern.compile("[\\s\\h,\\uFEFF]+")
                    .splitAsStream(line)
                    .filter(field -> !field.isEmpty())
                    .toList();
            try {
                rules.addAll(fields.isEmpty() ? List.of() : rulesOf(fields));
            } catch (IllegalArgumentException e) {
                throw new IllegalArgumentException(place + (index + 1) + ": " + e.getMessage() + ".", e.getCause());
            }
        }
        return new SocketRules(List.copyOf(rules));
    }

    private static List<Rule> rulesOf(List<String> fields) {
        field(fields, 0, "rdma", "\"rdma\"");
        Kind kind = Kind.valueOf(field(fields, 1, "connect|bind|accept", "\"connect\", \"bind\" or \"accept\"")
                .toUpperCase(Locale.ROOT));
        List<Network> hosts = Network.parse(field(fields, 2, ".+", "a host"));
        String ports = field(fields, 3, "(\\*|\\d{1,5})(-(\\*|\\d{1,5}))?", "*, a port or a range of ports");
        int first = port(ports.replaceFirst("-.*", ""), 0);
        int last = port(ports.replaceFirst(".*-", ""), LAST_PORT);
        if (first > last || last > LAST_PORT) {
            throw new IllegalArgumentException(
                    "expected ports up to 65535, the lower first, but found \"" + ports + "\"");
        }
        List<Network> clients = kind == Kind.ACCEPT ? clientsOf(fields) : List.of(Network.ANY);
        if (kind != Kind.ACCEPT && fields.size() > 4) {
            throw new IllegalArgumentException("expected the end of the line, but found \"" + fields.get(4) + "\"");
        }
        return hosts.stream()
                .map(host -> new Rule(kind, host, first, last, clients))
                .toList();
    }

    private static List<Network> clientsOf(List<String> fields) {
        field(fields, 4, ".+", "*, any, all or a list of clients");
        return fields.stream()
                .skip(4)
                .flatMap(client -> Network.parse(client.matches("any|all") ? "*" : client).stream())
                .toList();
    }

    private static String field(List<String> fields, int index, String pattern, String expected) {
        if (index >= fields.size() || !fields.get(index).matches(pattern)) {
            String found = index < fields.size() ? "\"" + fields.get(index) + "\"" : "the end of the line";
            throw new IllegalArgumentException("expected " + expected + ", but found " + found);
        }
        return fields.get(index);
    }

    private static int port(String text, int ifOpen) {
        return text.equals("*") ? ifOpen : Integer.parseInt(text);
    }

    private List<Rule> matching(Kind kind, InetSocketAddress address) {
        return rules.stream()
                .filter(rule -> rule.kind == kind && rule.covers(address))
                .toList();
    }

    boolean connectsTo(InetSocketAddress peer) {
        return !matching(Kind.CONNECT, peer).isEmpty();
    }

    /**
     * Returns pairs of networks: a server's own, and its clients'. An accept rule overrides a bind rule for its host.
     */
    byte[] welcomeAt(InetSocketAddress server) {
        List<Rule> accepting = matching(Kind.ACCEPT, server);
        Stream<Rule> binding = matching(Kind.BIND, server).stream()
                .filter(bind -> accepting.stream().noneMatch(accept -> accept.host.overlaps(bind.host)));
        var out = new ByteArrayOutputStream();
        for (Rule rule : Stream.concat(accepting.stream(), binding).toList()) {
            for (Network client : rule.clients) {
                rule.host.writeTo(out);
                client.writeTo(out);
            }
        }
        return out.toByteArray();
    }
}
