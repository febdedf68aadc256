package io.verbena.cli.inspect;

import io.verbena.Access;
import io.verbena.Capability;
import io.verbena.Device;
import io.verbena.Port;
import io.verbena.ProtectionDomain;
import io.verbena.Provider;
import io.verbena.QueuePairOptions;
import io.verbena.RdmaException;
import io.verbena.RdmaUnavailableException;
import io.verbena.ResourceLimitException;
import io.verbena.cli.support.Ranges;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** {@code verbena doctor}. Each check performs the real operation, so its advice is the library's own error message. */
@Command(
        name = "doctor",
        description = "Checks each device, and says how to fix what does not work. Exits with 0 only if all pass.")
public final class DoctorCommand implements Callable<Integer> {
    /** A limit on locked memory below this is too small for any program. */
    private static final long MIN_LOCKED_BYTES = 4 << 20;

    private static final long AMPLE_LOCKED_BYTES = 64 << 20;

    private static final String SOFT_ROCE = """
        To try the kernel's RDMA stack with no adapter, set up Soft-RoCE on an Ethernet interface, as root:
          apt install rdma-core ibverbs-providers iproute2    (Red Hat: dnf install rdma-core libibverbs librdmacm)
          modprobe rdma_rxe
          rdma link add rxe0 type rxe netdev eth0
        """;

    /** A check returns a description of what it found, and throws if it fails. */
    private interface Check {
        String run() throws IOException, InterruptedException;
    }

    @Option(names = "--device", paramLabel = "NAME", description = "Check this device only.")
    private @Nullable String deviceName;

    @Option(
            names = "--gid-index",
            paramLabel = "N",
            description = "Try this GID index on RDMA devices, in place of the best one.")
    private @Nullable Integer gidIndex;

    @Option(
            names = {"-h", "--help"},
            usageHelp = true,
            description = "Show this help.")
    boolean help;

    @Spec
    private CommandSpec spec;

    private int failures;

    @Override
    public Integer call() throws IOException, InterruptedException {
        Ranges.require(spec, "--gid-index", gidIndex == null ? 0 : gidIndex, 0, 255);
        List<String> names = deviceName == null ? DeviceNames.names() : List.of(deviceName);
        List<String> failed = new ArrayList<>();
        for (String name : names) {
            System.out.println(name);
            int before = failures;
            checkDevice(name);
            if (failures > before) {
                failed.add(name);
            }
        }
        if (deviceName == null && names.size() == 1) {
            explainMissingAdapters();
        }
        System.out.println(
                failed.isEmpty() ? "\nEvery device listed passed." : "\nFailed: " + String.join(", ", failed));
        return failed.isEmpty() ? 0 : 1;
    }

    private static void explainMissingAdapters() {
        try {
            Provider.IBVERBS.checkAvailable();
        } catch (RdmaUnavailableException e) {
            System.out.print("\nOnly programs on this host can be reached. " + e.getMessage() + "\n" + SOFT_ROCE);
        }
    }

    private void checkDevice(String name) throws InterruptedException {
        try (Device device = Device.open(name)) {
            // The other checks register memory too, so they are skipped if this one fails.
            if (device.provider() == Provider.EMBEDDED || check("locked memory", () -> lockMemory(device))) {
                for (int number = 1; number <= device.portCount(); number++) {
                    checkPort(device, device.port(number));
                }
            }
        } catch (RdmaException e) {
            fail("opening", e);
        }
    }

    private void checkPort(Device device, Port port) throws RdmaException, InterruptedException {
        String name = "port " + port.number();
        boolean isUsable = check(name, () -> {
            port.checkUsable();
            return "active, " + DeviceNames.lowerCaseName(port.linkLayer()).replace('_', ' ') + ", MTU "
                    + port.activeMtu();
        });
        if (!isUsable) {
            return;
        }
        QueuePairOptions onPort =
                QueuePairOptions.defaults().port(port.number()).sendDepth(4).receiveDepth(4);
        QueuePairOptions options =
                gidIndex == null || device.provider() == Provider.EMBEDDED ? onPort : onPort.gidIndex(gidIndex);
        if (device.supports(Capability.MANUAL_CONNECTIONS)) {
            check(name + " loopback", () -> LoopbackCheck.connectManually(device, port, options));
        }
        if (device.supports(Capability.DATAGRAMS)) {
            check(name + " datagrams", () -> LoopbackCheck.datagram(device, options));
        }
        List<InetAddress> addresses = port.addresses();
        if (addresses.isEmpty() && port.linkLayer() == Port.LinkLayer.INFINIBAND) {
            printResult(
                    "note",
                    name + " connections",
                    "it has no IP address, so only QueuePair.connect works. For the connection"
                            + " manager, load ib_ipoib and give its interface an address.");
        } else {
            check(name + " connections", () -> LoopbackCheck.connectThroughManager(device, port, options));
        }
    }

    private static String lockMemory(Device device) throws RdmaException {
        try (ProtectionDomain domain = device.createProtectionDomain()) {
            domain.allocate(MIN_LOCKED_BYTES, Access.LOCAL_WRITE).close();
            try {
                domain.allocate(AMPLE_LOCKED_BYTES, Access.LOCAL_WRITE).close();
                return "registered " + (AMPLE_LOCKED_BYTES >> 20) + " MiB";
            } catch (ResourceLimitException e) {
                return "enough for small programs only. " + e.getMessage();
            }
        }
    }

    private boolean check(String what, Check check) throws InterruptedException {
        try {
            printResult("ok", what, check.run());
            return true;
        } catch (IOException | UncheckedIOException | IllegalArgumentException e) {
            fail(what, e);
            return false;
        }
    }

    private void fail(String what, Exception why) {
        failures++;
        printResult("FAIL", what, why.getMessage());
    }

    private static void printResult(String status, String what, @Nullable String detail) {
        System.out.printf("  %-5s %s: %s%n", status, what, detail);
    }
}
