package io.verbena.tests.support;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.cli.Main;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.ExecutionException;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import picocli.CommandLine;

/** Runs Verbena's programs in the test's own JVM, since starting one takes the lab 7 seconds. */
public final class InProcess {
    private InProcess() {}

    /** Returns what a program printed. Only one may run at a time. */
    public static String output(ThrowingCallable program) throws Exception {
        PrintStream usual = System.out;
        var printed = new ByteArrayOutputStream();
        System.setOut(new PrintStream(printed, true, StandardCharsets.UTF_8));
        try {
            program.call();
            return printed.toString(StandardCharsets.UTF_8);
        } catch (Throwable thrown) {
            throw new ExecutionException("It failed after printing:\n" + printed, thrown);
        } finally {
            System.setOut(usual);
        }
    }

    /** Runs the command line, checks its exit status, and returns what it printed. */
    public static String verbena(int status, String arguments) throws Exception {
        return output(() -> assertThat(new CommandLine(Main.class).execute(arguments.split(" ")))
                .isEqualTo(status));
    }
}
