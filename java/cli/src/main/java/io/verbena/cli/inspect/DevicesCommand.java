package io.verbena.cli.inspect;

import io.verbena.Device;
import io.verbena.Gid;
import io.verbena.GidEntry;
import io.verbena.Port;
import io.verbena.RdmaException;
import io.verbena.cli.support.HelpOption;
import io.verbena.cli.support.Json;
import java.io.IOException;
import java.net.Inet4Address;
import java.net.InetAddress;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.stream.Collectors;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** {@code verbena devices}. The text and the JSON are two views of the same fields. */
@Command(name = "devices", description = "Lists the devices, with their ports, GIDs and IP addresses.")
public final class DevicesCommand implements Callable<Integer> {
    private static final int VALUE_COLUMN = 26;

    @Option(names = "--json", description = "Print a JSON array of devices.")
    private boolean json;

    @Mixin
    HelpOption help;

    @Override
    public Integer call() throws IOException {
        List<Map<String, Object>> devices = describeAll();
        if (json) {
            System.out.println(Json.of(devices));
        } else {
            devices.forEach(device -> print("", device, ""));
        }
        return 0;
    }

    /** Returns the fields of each device. Standard error says why any is left out. */
    public static List<Map<String, Object>> describeAll() throws IOException {
        List<Map<String, Object>> devices = new ArrayList<>();
        for (String name : DeviceNames.names()) {
            try (Device device = Device.open(name)) {
                devices.add(describe(device));
            } catch (RdmaException e) {
                System.err.println("verbena devices: " + e.getMessage());
            }
        }
        return devices;
    }

    private static Map<String, Object> describe(Device device) throws RdmaException {
        Map<String, Object> fields = new LinkedHashMap<>();
        fields.put("name", device.name());
        fields.put("provider", DeviceNames.lowerCaseName(device.provider()));
        fields.put("guid", guid(device.guid()));
        fields.put("system_image_guid", guid(device.systemImageGuid()));
        fields.put("vendor_id", "0x%06x".formatted(device.vendorId()));
        fields.put("part_id", device.partId());
        fields.put("firmware", device.firmware());
        device.numaNode().ifPresent(node -> fields.put("numa_node", node));
        fields.put("completion_vectors", device.completionVectors());
        fields.put("capabilities", DeviceNames.capabilities(device));
        List<Object> ports = new ArrayList<>();
        for (int number = 1; number <= device.portCount(); number++) {
            ports.add(describe(device.port(number)));
        }
        fields.put("ports", ports);
        return fields;
    }

    private static Map<String, Object> describe(Port port) throws RdmaException {
        Map<String, Object> fields = new LinkedHashMap<>();
        fields.put("number", port.number());
        fields.put("state", DeviceNames.lowerCaseName(port.state()));
        fields.put("physical_state", DeviceNames.lowerCaseName(port.physicalState()));
        fields.put("link_layer", DeviceNames.lowerCaseName(port.linkLayer()));
        fields.put("megabits_per_second", port.megabitsPerSecond());
        fields.put("guid", guid(port.guid()));
        fields.put("lid", port.lid());
        fields.put("subnet_manager_lid", port.subnetManagerLid());
        fields.put("mtu", port.activeMtu());
        fields.put("max_mtu", port.maxMtu());
        fields.put(
                "partition_keys",
                port.partitionKeys().stream()
                        .filter(key -> (key & 0x7fff) != 0)
                        .map("0x%04x"::formatted)
                        .toList());
        fields.put("interfaces", port.interfaceNames());
        fields.put(
                "addresses", port.addresses().stream().map(DevicesCommand::text).toList());
        fields.put("gids", port.gids().stream().map(DevicesCommand::describe).toList());
        return fields;
    }

    private static Map<String, Object> describe(GidEntry entry) {
        Map<String, Object> fields = new LinkedHashMap<>();
        fields.put("index", entry.index());
        fields.put("gid", entry.gid());
        fields.put("type", DeviceNames.lowerCaseName(entry.type()));
        entry.interfaceName().ifPresent(name -> fields.put("interface", name));
        return fields;
    }

    /** Writes an IP address in its usual short form. */
    public static String text(InetAddress address) {
        return address instanceof Inet4Address
                ? address.getHostAddress()
                : Gid.of(address).toString();
    }

    private static String guid(long value) {
        return "%016x".formatted(value).replaceAll("(.{4})(?!$)", "$1:");
    }

    /** Prints the fields as indented text, with the first one as the heading. */
    private static void print(String indent, Map<?, ?> fields, String noun) {
        System.out.println(indent + noun + fields.values().iterator().next());
        fields.entrySet().stream().skip(1).forEach(field -> {
            List<?> values = field.getValue() instanceof List<?> many ? many : List.of(field.getValue());
            if (field.getKey().equals("ports")) {
                values.forEach(port -> print(indent + "  ", (Map<?, ?>) port, "port "));
                return;
            }
            String label = indent + "  " + field.getKey().toString().replace('_', ' ');
            String lines = values.stream()
                    .map(DevicesCommand::line)
                    .collect(Collectors.joining("\n" + " ".repeat(VALUE_COLUMN)));
            System.out.println(label + " ".repeat(VALUE_COLUMN - label.length()) + (lines.isEmpty() ? "none" : lines));
        });
    }

    private static String line(Object value) {
        return value instanceof Map<?, ?> parts
                ? parts.values().stream().map(String::valueOf).collect(Collectors.joining("  "))
                : value.toString();
    }
}
