package io.verbena.cli.doctor;

import io.verbena.Device;
import io.verbena.cli.inspect.DevicesCommand;
import io.verbena.cli.support.HelpOption;
import io.verbena.cli.support.Ranges;
import java.io.IOException;
import java.util.Objects;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.Parameters;
import picocli.CommandLine.Spec;

/** {@code verbena doctor}, which checks one host's devices, or all that two hosts can do with each other. */
@Command(
        name = "doctor",
        description = "Checks each device, or the way to another host, and says how to fix what does not work. Exits"
                + " with 0 only if all pass.")
public final class DoctorCommand implements Callable<Integer> {
    private static final int DEFAULT_PORT = 7175;

    @Parameters(
            arity = "0..1",
            paramLabel = "HOST",
            description = "Try every layer and operation with this host, which runs verbena doctor --serve.")
    private @Nullable String host;

    @Option(names = "--serve", description = "Wait for one verbena doctor HOST from another host.")
    private boolean serves;

    @Option(
            names = "--port",
            paramLabel = "N",
            description = "The TCP port on which the two doctors talk (default: " + DEFAULT_PORT + ").")
    private @Nullable Integer port;

    @Option(names = "--device", paramLabel = "NAME", description = "Check this device only.")
    private @Nullable String deviceName;

    @Option(
            names = "--gid-index",
            paramLabel = "N",
            description = "Try this GID index on RDMA devices, in place of the best one.")
    private @Nullable Integer gidIndex;

    @Option(
            names = "--type-of-service",
            paramLabel = "N",
            description = "Give connections between two hosts this traffic class, which is four times the DSCP value.")
    private @Nullable Integer typeOfService;

    @Option(names = "--json", description = "Print one JSON object, to attach to a bug report.")
    private boolean json;

    @Mixin
    HelpOption help;

    @Spec
    private CommandSpec spec;

    @Override
    public Integer call() throws IOException, InterruptedException {
        boolean isAlone = host == null && !serves;
        if (host != null && serves) {
            throw new ParameterException(spec.commandLine(), "Give --serve on one host, and HOST on the other.");
        }
        if (isAlone && (port != null || typeOfService != null)) {
            throw new ParameterException(spec.commandLine(), "--port and --type-of-service need --serve or HOST.");
        }
        int tcpPort = Objects.requireNonNullElse(port, DEFAULT_PORT);
        Ranges.require(spec, "--port", tcpPort, serves ? 0 : 1, 65_535);
        Ranges.require(spec, "--gid-index", Objects.requireNonNullElse(gidIndex, 0), 0, 255);
        Ranges.require(spec, "--type-of-service", Objects.requireNonNullElse(typeOfService, 0), 0, 255);
        var report = new Report(json);
        Facts facts = Facts.ofSystem();
        if (isAlone) {
            ProcessChecks.run(report);
            new LocalChecks(report, gidIndex).run(deviceName);
        } else {
            checkPair(tcpPort, report, facts);
        }
        if (json) {
            report.put("here", facts.toMap());
            report.put("devices", DevicesCommand.describeAll());
        }
        return report.finish();
    }

    private void checkPair(int tcpPort, Report report, Facts facts) throws InterruptedException {
        try {
            // A server answers only once, so a mistyped name must fail before it is called.
            Device.open(Objects.requireNonNullElse(deviceName, Device.EMBEDDED)).close();
        } catch (IOException e) {
            report.add(Report.Status.FAIL, PairChecks.CHOOSING, String.valueOf(e.getMessage()));
            return;
        }
        try (ControlChannel control =
                host == null ? ControlChannel.accept(tcpPort) : ControlChannel.connect(host, tcpPort)) {
            new PairChecks(control, report).run(new Side.Settings(deviceName, gidIndex, typeOfService), facts);
        } catch (IOException e) {
            report.add(Report.Status.FAIL, PairChecks.REACHING, String.valueOf(e.getMessage()));
        }
    }
}
