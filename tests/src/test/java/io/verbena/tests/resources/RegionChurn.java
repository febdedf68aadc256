package io.verbena.tests.resources;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.Access;
import io.verbena.Device;
import io.verbena.EndpointGroup;
import io.verbena.MemoryRegion;
import io.verbena.ProtectionDomain;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;

/** A program that opens and closes more regions than the process could keep mappings or addresses for. */
final class RegionChurn {
    /** More than the usual {@code vm.max_map_count}. */
    private static final int CYCLES = 70_000;

    /** More than the usual address space. */
    private static final long TOTAL_BYTES = 160L << 40;

    private RegionChurn() {}

    public static void main(String[] arguments) throws Exception {
        Path file = Files.createTempFile("verbena-test", ".sparse");
        try (Device device = Device.open(Device.EMBEDDED);
                ProtectionDomain domain = device.createProtectionDomain();
                var sparse = new RandomAccessFile(file.toFile(), "rw")) {
            sparse.setLength(4L << 30);
            switch (arguments[0]) {
                case "shared" -> allocateShared();
                case "kept" -> keepBuffers(domain);
                case "small" -> map(domain, file, 4096, 1);
                // The kernel may align these to huge pages, and the gaps keep them from merging.
                case "apart" -> map(domain, file, 3 << 20, 1);
                case "huge" -> map(domain, file, 4L << 30, 1);
                default -> map(domain, file, 4L << 30, 2000);
            }
        } finally {
            Files.delete(file);
        }
        System.out.println("survived");
    }

    private static void allocateShared() throws Exception {
        try (EndpointGroup group = EndpointGroup.open()) {
            for (int cycle = 0; cycle < CYCLES; cycle++) {
                group.pool().allocateShared(4096, Access.REMOTE_READ).close();
            }
        }
    }

    private static void map(ProtectionDomain domain, Path file, long length, int openAtOnce) throws Exception {
        Deque<MemoryRegion> open = new ArrayDeque<>();
        for (int cycle = 0; cycle < CYCLES && cycle * length < TOTAL_BYTES; cycle++) {
            open.add(domain.map(file, 0, length));
            assertThat(open.getLast().buffer(0, 8).getLong(0)).isZero();
            if (open.size() == openAtOnce) {
                open.remove().close();
            }
        }
        open.forEach(MemoryRegion::close);
    }

    /** No collection can help here. The writes come before the range between two closed ones is closed. */
    private static void keepBuffers(ProtectionDomain domain) throws Exception {
        List<ByteBuffer> kept = new ArrayList<>();
        while (kept.size() < CYCLES) {
            try (MemoryRegion open = domain.allocate(4096)) {
                MemoryRegion closed = domain.allocate(4096);
                ByteBuffer late = closed.buffer(0, 8);
                closed.close();
                kept.add(late.putLong(0, -1));
                kept.get(kept.size() / 2).putLong(0, -1);
                assertThat(open.getLong(0)).isZero();
                kept.add(open.buffer(0, 8));
            }
        }
        assertThat(Files.readAllLines(Path.of("/proc/self/maps"))).hasSizeLessThan(kept.size() / 10);
    }
}
