package io.verbena.tests;

import static org.assertj.core.api.Assertions.assertThat;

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
    final Rig rig = new Rig();

    @Test
    void childrenThatStartDuringTransfersHarmNothingAndInheritNothing() throws Exception {
        Endpoints pair = Endpoints.open(rig);
        var isOver = new AtomicBoolean();
        var rounds = new AtomicInteger();
        Future<?> transfers = Rig.inBackground(() -> {
            while (!isOver.get()) {
                byte[] message = Rig.randomBytes(9000 + rounds.incrementAndGet() % 100);
                pair.client().send(message, Rig.PATIENCE);
                assertThat(Endpoints.take(pair.server().receive(Rig.PATIENCE))).isEqualTo(message);
            }
            return null;
        });
        Rig.eventually(() -> rounds.get() > 1);
        try {
            for (long left = Soak.sizeOr(Rig.IN_LAB ? 1 : 5); left > 0; left--) {
                assertThat(Program.run(0, "ls -l /proc/self/fd"))
                        .contains(" 1 -> ")
                        .doesNotContain("memfd", "socket", "anon_inode", "infiniband");
            }
        } finally {
            isOver.set(true);
        }
        Rig.resultOf(transfers);
        Soak.report("%d children started during %d transfers", Soak.sizeOr(0), rounds.get());
    }

    /** The JDK closes descriptors in a child by itself. Native code that starts one does not. */
    @Test
    void sharedMemoryIsClosedOnExec() throws Exception {
        rig.pair();
        Endpoints.open(rig).assertWorks();
        List<Integer> flags = new ArrayList<>();
        try (Stream<Path> open = Files.list(Path.of("/proc/self/fd"))) {
            for (Path link : open.toList()) {
                try {
                    if (Files.readSymbolicLink(link).toString().contains("memfd:verbena")) {
                        String facts =
                                Files.readString(Path.of("/proc/self/fdinfo").resolve(link.getFileName()));
                        flags.add(Integer.parseInt(facts.replaceFirst("(?s).*flags:\\s*(\\d+).*", "$1"), 8));
                    }
                } catch (NoSuchFileException closedMeanwhile) {
                    continue;
                }
            }
        }
        assertThat(flags).isNotEmpty().allMatch(each -> (each & CLOSE_ON_EXEC) != 0);
    }
}
