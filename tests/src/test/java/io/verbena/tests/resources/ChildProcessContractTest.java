package io.verbena.tests.resources;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.tests.support.EndpointPair;
import io.verbena.tests.support.Program;
import io.verbena.tests.support.Soak;
import io.verbena.tests.support.Testbed;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

class ChildProcessContractTest {
    private static final int CLOSE_ON_EXEC = 0x80000;

    @RegisterExtension
    final Testbed testbed = new Testbed();

    @Test
    void childrenThatStartDuringTransfersHarmNothingAndInheritNothing() throws Exception {
        EndpointPair pair = EndpointPair.open(testbed);
        var isOver = new AtomicBoolean();
        var rounds = new AtomicInteger();
        Future<?> transfers = Testbed.inBackground(() -> {
            while (!isOver.get()) {
                byte[] message = Testbed.randomBytes(9000 + rounds.incrementAndGet() % 100);
                pair.client().send(message, Testbed.TIMEOUT);
                assertThat(EndpointPair.take(pair.server().receive(Testbed.TIMEOUT)))
                        .isEqualTo(message);
            }
            return null;
        });
        Testbed.eventually(() -> rounds.get() > 1);
        try {
            for (long left = Soak.sizeOr(Testbed.IN_LAB ? 1 : 5); left > 0; left--) {
                assertThat(Program.run(0, "ls -l /proc/self/fd"))
                        .contains(" 1 -> ")
                        .doesNotContain("memfd", "socket", "anon_inode", "infiniband");
            }
        } finally {
            isOver.set(true);
        }
        Testbed.resultOf(transfers);
        Soak.report("%d children started during %d transfers", Soak.sizeOr(0), rounds.get());
    }

    /** A child process must not inherit Verbena's descriptors, even if native code starts it and so closes none. */
    @Test
    void sharedMemoryIsClosedOnExec() throws Exception {
        testbed.pair();
        EndpointPair.open(testbed).assertWorks();
        List<Integer> flags = new ArrayList<>();
        try (Stream<Path> open = Files.list(Path.of("/proc/self/fd"))) {
            for (Path link : open.toList()) {
                try {
                    if (Files.readSymbolicLink(link).toString().contains("memfd:verbena")) {
                        String info =
                                Files.readString(Path.of("/proc/self/fdinfo").resolve(link.getFileName()));
                        flags.add(Integer.parseInt(info.replaceFirst("(?s).*flags:\\s*(\\d+).*", "$1"), 8));
                    }
                } catch (NoSuchFileException closedMeanwhile) {
                    continue;
                }
            }
        }
        assertThat(flags).isNotEmpty().allMatch(each -> (each & CLOSE_ON_EXEC) != 0);
    }
}
