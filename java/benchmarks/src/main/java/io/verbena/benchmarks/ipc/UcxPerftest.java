package io.verbena.benchmarks.ipc;

import io.verbena.benchmarks.support.Commands;
import java.io.IOException;

/** Runs {@code ucx_perftest} over shared memory, on the same two cores as the JVMs. */
record UcxPerftest(int clientCore, int serverCore) {
    /** The longest message that UCX's lowest layer sends in one step; longer ones go through its protocol layer. */
    private static final int MOST_SHORT_SIZE = 64;

    private static final int MEDIAN_MICROSECONDS = 1;
    private static final int OVERALL_MESSAGE_RATE = 7;

    /** Returns a whole round trip in nanoseconds, or messages a second. */
    double measure(Workload entrant) throws IOException, InterruptedException {
        String lowest = " -d memory -x posix";
        String test = switch (entrant.transport()) {
            case UCX_SEND -> entrant.size() <= MOST_SHORT_SIZE ? "am_lat" + lowest : "tag_lat";
            case UCX_TAG -> "tag_lat";
            case UCX_WRITE -> "put_lat" + lowest;
            case UCX_SEND_STREAM -> "am_bw" + lowest;
            case UCX_WRITE_STREAM -> "put_bw -D bcopy" + lowest;
            case UCX_READ_STREAM -> "get -D bcopy" + lowest;
            default -> throw new IllegalArgumentException(entrant + " is not UCX's.");
        };
        int count = (entrant.transport().isRate() ? 1_000_000 : 100_000)
                / (1 + entrant.size() / (entrant.transport().isRate() ? 1024 : 2048));
        String[] figures = run("-t %s -s %d -n %d -w %d".formatted(test, entrant.size(), count, count / 4));
        // It prints half a round trip.
        return entrant.transport().isRate()
                ? Double.parseDouble(figures[OVERALL_MESSAGE_RATE])
                : 2000 * Double.parseDouble(figures[MEDIAN_MICROSECONDS]);
    }

    private String[] run(String options) throws IOException, InterruptedException {
        int port = Commands.freePort();
        Process server = command("-p %d -c %d %s".formatted(port, serverCore, options))
                .redirectOutput(ProcessBuilder.Redirect.DISCARD)
                .start();
        try {
            String output = Commands.outputWithRetries(
                    command("127.0.0.1 -p %d -c %d -f -v %s".formatted(port, clientCore, options)), server);
            return output.lines()
                    .filter(line -> line.matches(" *\\d+,.*"))
                    .findFirst()
                    .orElseThrow(() -> new IOException("ucx_perftest printed no result:\n" + output))
                    .split(",", -1);
        } finally {
            server.destroy();
            server.waitFor();
        }
    }

    private static ProcessBuilder command(String options) {
        var builder = new ProcessBuilder(("ucx_perftest " + options).split(" ", -1));
        builder.environment().put("UCX_TLS", "sm");
        return builder.redirectErrorStream(true);
    }
}
