package io.verbena.cli.support;

import picocli.CommandLine.Option;

/** Every subcommand's {@code --help}. picocli's standard mixin would also take {@code -V}, which {@code ping} has. */
public final class HelpOption {
    @Option(
            names = {"-h", "--help"},
            usageHelp = true,
            description = "Show this help.")
    boolean help;
}
