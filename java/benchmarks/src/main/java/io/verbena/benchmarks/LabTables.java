package io.verbena.benchmarks;

import java.io.IOException;
import java.nio.file.Files;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;

/** The comparisons that need the kernel's RDMA stack, run in one boot of the lab. */
final class LabTables {
    private static final String LONG_ENOUGH_FOR_THE_JIT = "-f 0 -wi 5 -w 2 -i 5 -r 2";

    private LabTables() {}

    static String tables() throws IOException, InterruptedException {
        String preload = "LD_PRELOAD=$(dpkg -L librdmacm1 | grep 'librspreload.so$')"
                + " JAVA_TOOL_OPTIONS=-Djava.net.preferIPv4Stack=true ";
        // Each side has a core. Two that spin on one would wait for the scheduler, and QEMU can crash a JVM whose
        // compiler writes code on one host thread while another runs it.
        String script = String.join(
                " && ",
                "taskset -c 0 " + quoted(Jvm.JNI.command(RealStack.class.getName(), List.of()))
                        + " $RDMA_ADDR taskset -c 1 sh -c >$VM_OUT/stack.md",
                roundTrip("", "verbena"),
                roundTrip("", "tcp"),
                roundTrip(preload, "rsockets"));
        var lab = new ProcessBuilder("tests/lab/run", script).redirectErrorStream(true);
        lab.environment()
                .putAll(Map.of("VM_OUT", Report.OUTPUT.toString(), "VM_TIMEOUT", "1800", "VM_THREADS", "multi"));
        Files.writeString(Report.OUTPUT.resolve("lab.log"), Commands.output(lab));

        var table = new Table("64 B round trip in JMH, Soft-RoCE under emulation", "mean microseconds");
        for (var row : List.of(
                List.of("Verbena", "verbena"),
                List.of("Java sockets over rsockets", "rsockets"),
                List.of("Java sockets over TCP loopback", "tcp"))) {
            double nanos = Jmh.read(Report.OUTPUT.resolve(row.get(1) + ".csv")).onlyScore();
            table.row(row.get(0), Table.cell("%,.0f", nanos / 1000));
        }
        return Files.readString(Report.OUTPUT.resolve("stack.md")).replace("on rxe0", "on Soft-RoCE under emulation")
                + "\n" + table;
    }

    /** In the guest's own JVM, since JMH talks to a forked one over a socket that rsockets would take over. */
    private static String roundTrip(String setting, String transport) {
        String options = "RoundTripBenchmark " + LONG_ENOUGH_FOR_THE_JIT + " -p transport=" + transport;
        String run = setting + quoted(Jmh.command(Jvm.JNI, "/run/job/out/" + transport + ".csv", options))
                + " -p host=$RDMA_ADDR";
        // These JVMs have both cores, so the emulator may crash one.
        return "{ " + run + " || " + run + "; }";
    }

    private static String quoted(ProcessBuilder command) {
        return command.command().stream()
                .map(word -> "'" + word.replace("'", "'\\''") + "'")
                .collect(Collectors.joining(" "));
    }
}
