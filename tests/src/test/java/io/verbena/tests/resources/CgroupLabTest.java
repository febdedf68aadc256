package io.verbena.tests.resources;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.BufferPool;
import io.verbena.EndpointGroup;
import io.verbena.LeasedBuffer;
import io.verbena.ResourceLimitException;
import io.verbena.tests.support.Program;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

/** It runs in the lab because making a cgroup takes root. */
class CgroupLabTest {
    @Test
    void theDefaultBudgetIsHalfOfALimitOnAnOuterCgroup() throws Exception {
        Path top = Files.createTempDirectory("cgroup");
        Program.run(0, "mount -t cgroup2 none %s", top);
        Path outer = top.resolve("outer");
        Path inner = outer.resolve("inner");
        try {
            Files.createDirectories(inner);
            Files.writeString(top.resolve("cgroup.subtree_control"), "+memory");
            Files.writeString(outer.resolve("cgroup.subtree_control"), "+memory");
            long machineKibibytes = Long.parseLong(
                    Files.readAllLines(Path.of("/proc/meminfo")).get(0).replaceAll("\\D", ""));
            try (EndpointGroup group = EndpointGroup.open()) {
                assertThat(group.pool().budget()).as("with no limit").isEqualTo(machineKibibytes >> 11 << 20);
            }

            Files.writeString(outer.resolve("memory.max"), "200M");
            String output = Program.run(0, "echo $$ >%s/cgroup.procs; %s", inner, Program.java("", Filler.class));

            assertThat(output).endsWith("refused, with a budget of 100 MiB\n");
        } finally {
            Files.deleteIfExists(inner);
            Files.deleteIfExists(outer);
            Program.run(0, "umount %s", top);
            Files.delete(top);
        }
    }

    /** Leases from a default group until it is refused, or killed. */
    static final class Filler {
        private Filler() {}

        public static void main(String[] arguments) throws Exception {
            try (EndpointGroup group = EndpointGroup.open()) {
                BufferPool pool = group.pool();
                List<LeasedBuffer> held = new ArrayList<>();
                try {
                    while (true) {
                        held.add(pool.acquire(4 << 20));
                    }
                } catch (ResourceLimitException full) {
                    held.forEach(LeasedBuffer::close);
                    System.out.println("refused, with a budget of " + (pool.budget() >> 20) + " MiB");
                }
            }
        }
    }
}
