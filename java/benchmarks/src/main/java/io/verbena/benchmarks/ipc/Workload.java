package io.verbena.benchmarks.ipc;

import io.verbena.cli.perf.TestType;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** One kind of traffic at one message size, which an {@link InterleavedRun} measures. */
record Workload(Kind kind, int size) {
    static final int MEBIBYTE = 1 << 20;
    static final List<Integer> CHART_SIZES = List.of(8, 64, 512, 4096, 32_768, 262_144, MEBIBYTE);

    /** The library and the operation. Those that use Verbena's verbs run a test of {@code verbena perf}. */
    enum Kind {
        CACHE_LINE("one cache line"),
        SEND(TestType.SEND_LAT, "Verbena"),
        WRITE(TestType.WRITE_LAT, "Verbena write"),
        ENDPOINT("endpoints, polling"),
        ENDPOINT_BLOCKING("endpoints, blocking"),
        TAGGED("tagged endpoints, polling"),
        ENDPOINT_STREAM("endpoints, blocking"),
        AERON("Aeron IPC"),
        TCP_SPINNING("TCP, spinning"),
        TCP_BLOCKING("TCP, blocking"),
        UNIX_SPINNING("Unix socket, spinning"),
        UNIX_BLOCKING("Unix socket, blocking"),
        SEND_STREAM(TestType.SEND_BW, "Verbena"),
        WRITE_STREAM(TestType.WRITE_BW, "Verbena writes"),
        READ_STREAM(TestType.READ_BW, "Verbena reads"),
        MEMCPY("memcpy"),
        UCX_SEND("UCX"),
        UCX_TAG("UCX `tag_lat`"),
        UCX_WRITE("UCX put"),
        UCX_SEND_STREAM("UCX"),
        UCX_WRITE_STREAM("UCX puts"),
        UCX_READ_STREAM("UCX gets");

        final @Nullable TestType perfTest;
        final String label;

        Kind(String label) {
            this(null, label);
        }

        Kind(@Nullable TestType perfTest, String label) {
            this.perfTest = perfTest;
            this.label = label;
        }

        boolean isUcx() {
            return name().startsWith("UCX");
        }

        /** Returns whether it is measured in messages per second, rather than by round trips. */
        boolean isRate() {
            return this == MEMCPY || name().endsWith("STREAM");
        }
    }

    static Workload parse(String text) {
        int colon = text.indexOf(':');
        return new Workload(Kind.valueOf(text.substring(0, colon)), Integer.parseInt(text.substring(colon + 1)));
    }

    @Override
    public String toString() {
        return kind + ":" + size;
    }
}
