package io.verbena.cli.support;

import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.ParameterException;

/** Checks the numbers on a command line. */
public final class Ranges {
    private Ranges() {}

    /** Refuses the command line unless an option's value is in range. */
    public static void require(CommandSpec command, String option, long value, long min, long max) {
        if (value < min || value > max) {
            throw new ParameterException(
                    command.commandLine(), option + " must be from " + min + " to " + max + ", not " + value + ".");
        }
    }
}
