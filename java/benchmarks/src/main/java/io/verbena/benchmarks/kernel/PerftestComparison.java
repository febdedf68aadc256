package io.verbena.benchmarks.kernel;

import io.verbena.benchmarks.support.Commands;
import io.verbena.benchmarks.support.Output;
import io.verbena.benchmarks.support.Table;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * {@code PerftestComparison ADDRESS [SHELL...]} compares {@code verbena perf} with perftest's C programs. The servers
 * run through SHELL, such as {@code ssh host}, on the machine that has ADDRESS. That machine needs Java and perftest,
 * and is sent {@code build/dist}. With no SHELL they run here.
 */
public final class PerftestComparison {
    private static final List<String> LOCAL_SHELL = List.of("sh", "-c");
    private static final int ROUNDS = 3;

    private static final int ITERATIONS = 10_000;

    /** Enough for the JIT compiler even under emulation, where a round trip takes 200 microseconds. */
    private static final int WARM_UP_SECONDS = 20;

    private static final int FIRST_PORT = 18_600;
    private static final int TYPICAL_LATENCY_COLUMN = 4;

    private final String address;
    private final List<String> shell;
    private final String dist;
    private int port = FIRST_PORT;
    private String device = "";

    private PerftestComparison(String address, List<String> shell, String dist) {
        this.address = address;
        this.shell = shell;
        this.dist = dist;
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        List<String> shell = args.length > 1 ? List.of(args).subList(1, args.length) : LOCAL_SHELL;
        Path archive = Output.FOLDER.resolve("dist.tar");
        Commands.output(new ProcessBuilder("tar", "-cf", archive.toString(), "-C", "build/dist", "bin", "lib"));
        String unpack = "folder=$(mktemp -d) && tar -xf - -C \"$folder\" && echo \"$folder\"";
        String copy = Commands.output(inShell(shell, unpack).redirectInput(archive.toFile()))
                .strip();
        try {
            Output.print(new PerftestComparison(args[0], shell, copy).compare());
        } finally {
            Commands.output(inShell(shell, "rm -r '" + copy + "'"));
        }
    }

    private static ProcessBuilder inShell(List<String> shell, String command) {
        return new ProcessBuilder(
                        Stream.concat(shell.stream(), Stream.of(command)).toList())
                .redirectError(ProcessBuilder.Redirect.INHERIT);
    }

    private String compare() throws IOException, InterruptedException {
        List<String> ours = new ArrayList<>();
        List<String> theirs = new ArrayList<>();
        for (String operation : List.of("send", "write", "read")) {
            double[] inJava = new double[ROUNDS];
            double[] inC = new double[ROUNDS];
            for (int round = 0; round < ROUNDS; round++) {
                System.err.println("bench: " + operation + ", round " + (round + 1) + " of " + ROUNDS);
                inJava[round] = verbena(operation);
                inC[round] = perftest(operation);
            }
            ours.add(Table.cell("%,.2f", Table.median(Arrays.stream(inJava))));
            theirs.add(Table.cell("%,.2f", Table.median(Arrays.stream(inC))));
        }
        return new Table("median 64 B round trip on " + device + ", µs", "send", "write", "read")
                .row("Verbena (`verbena perf`)", ours.stream())
                .row("C (perftest's `ib_send_lat`, `ib_write_lat` and `ib_read_lat`)", theirs.stream())
                .toString();
    }

    private double verbena(String operation) throws IOException, InterruptedException {
        String perf = "/bin/verbena perf " + operation + "-lat --idle spin --port " + port++;
        String options = " --json --size 64 --warm-up " + WARM_UP_SECONDS + " --iters " + ITERATIONS + " ";
        String json = runServerAndClient(dist + perf, "build/dist" + perf + options + address, "Listening");
        device = json.replaceAll("(?s).*\"device\":\"([^\"]*).*", "$1");
        return Double.parseDouble(json.replaceAll("(?s).*\"rtt_p50_ns\":(\\d+).*", "$1")) / 1000;
    }

    private double perftest(String operation) throws IOException, InterruptedException {
        String tool = "ib_" + operation + "_lat -R -F -s 64 -n " + ITERATIONS + " -p " + port++;
        String output = runServerAndClient("stdbuf -oL " + tool, tool + " " + address, "Waiting for client");
        String figures = output.lines()
                .filter(line -> line.matches(" *64 +" + ITERATIONS + " .*"))
                .findFirst()
                .orElseThrow(() -> new IOException("perftest printed no result:\n" + output));
        // perftest prints half a round trip, except for reads.
        return Double.parseDouble(figures.strip().split("\\s+", -1)[TYPICAL_LATENCY_COLUMN])
                * (operation.equals("read") ? 1 : 2);
    }

    /** Runs a client once its server has printed {@code ready}. */
    private String runServerAndClient(String server, String client, String ready)
            throws IOException, InterruptedException {
        Process serverProcess =
                inShell(shell, "exec timeout 300 " + server + " 2>&1").start();
        try {
            var serverOutput = new StringBuilder();
            while (serverOutput.indexOf(ready) < 0) {
                String line = serverProcess.inputReader().readLine();
                if (line == null) {
                    throw new IOException(server + " did not start:\n" + serverOutput);
                }
                serverOutput.append(line).append('\n');
            }
            // perftest says that it is waiting a moment before it listens.
            Thread.sleep(1000);
            return Commands.output(inShell(LOCAL_SHELL, "exec timeout 300 " + client));
        } catch (IOException e) {
            String last = serverProcess.isAlive()
                    ? ""
                    : serverProcess.inputReader().lines().collect(Collectors.joining("\n"));
            throw new IOException(e.getMessage() + last, e);
        } finally {
            if (!serverProcess.waitFor(10, TimeUnit.SECONDS)) {
                serverProcess.destroy();
            }
        }
    }
}
