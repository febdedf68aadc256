package io.verbena.examples.endpoints;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;

/** Shows a transfer's progress. It is redrawn only on a terminal; elsewhere it is printed once, at the end. */
final class ProgressBar {
    private static final int WIDTH = 30;
    private static final long REDRAW_NANOS = 100_000_000;

    private final boolean isLive = printsToATerminal();
    private final long total;
    private final long start = System.nanoTime();
    private long drawn = start - REDRAW_NANOS;

    ProgressBar(long total) {
        this.total = total;
    }

    void show(long done) {
        if (isLive && System.nanoTime() - drawn >= REDRAW_NANOS) {
            drawn = System.nanoTime();
            System.out.print(line(done) + "\r");
            System.out.flush();
        }
    }

    void finish(String device) {
        System.out.println(line(total) + " on " + device);
    }

    private String line(long done) {
        double part = total == 0 ? 1 : (double) done / total;
        int filled = (int) (part * WIDTH);
        return String.format(
                Locale.ROOT,
                "[%s%s] %3d%% %,d bytes %,6.0f MB/s",
                "#".repeat(filled),
                ".".repeat(WIDTH - filled),
                (int) (100 * part),
                done,
                done * 1e3 / (System.nanoTime() - start));
    }

    private static boolean printsToATerminal() {
        try {
            return Files.readSymbolicLink(Path.of("/proc/self/fd/1")).toString().matches("/dev/(pts/|tty).*");
        } catch (IOException noProcFileSystem) {
            return false;
        }
    }
}
