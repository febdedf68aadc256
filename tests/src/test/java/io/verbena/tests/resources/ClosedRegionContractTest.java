package io.verbena.tests.resources;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.MemoryRegion;
import io.verbena.ProtectionDomain;
import io.verbena.tests.support.Testbed;
import java.nio.ByteBuffer;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

class ClosedRegionContractTest {
    @RegisterExtension
    final Testbed testbed = new Testbed();

    @Test
    void writesThatRaceWithCloseNeverFaultOrReachTheNextRegion() throws Exception {
        ProtectionDomain domain = testbed.side().domain;
        var target = new AtomicReference<>(ByteBuffer.allocate(8));
        CompletableFuture<Void> writer = CompletableFuture.runAsync(() -> {
            for (ByteBuffer buffer = target.get(); buffer != null; buffer = target.get()) {
                buffer.putLong(0, -1);
            }
        });
        try {
            for (int cycle = 0; cycle < 500; cycle++) {
                try (MemoryRegion neighbour = domain.allocate(4096).putLong(0, 42)) {
                    try (MemoryRegion written = domain.allocate(4096)) {
                        target.set(written.buffer(0, 8));
                    }
                    try (MemoryRegion next = domain.allocate(4096)) {
                        assertThat(next.getLong(0)).isZero();
                    }
                    assertThat(neighbour.getLong(0)).isEqualTo(42);
                }
            }
        } finally {
            target.set(null);
        }
        writer.get();
    }
}
