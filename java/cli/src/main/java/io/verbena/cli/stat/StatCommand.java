package io.verbena.cli.stat;

import io.verbena.cli.support.HelpOption;
import io.verbena.cli.support.Json;
import io.verbena.cli.support.Ranges;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;
import picocli.CommandLine.Spec;

/** {@code verbena stat}, which is {@code ss} for Verbena. */
@Command(name = "stat", description = "Lists this user's Verbena processes, or one's listeners and connections.")
public final class StatCommand implements Callable<Integer> {
    private static final long INTERVAL_MILLIS = 1_000;

    @Parameters(
            arity = "0..1",
            paramLabel = "PID",
            description = "Show this process's listeners and connections, with their rates over one second.")
    private @Nullable Integer pid;

    @Option(names = "--json", description = "Print one JSON object, on one line.")
    private boolean json;

    @Option(names = "--watch", description = "Print again every second, until interrupted.")
    private boolean watches;

    @Mixin
    HelpOption help;

    @Spec
    private CommandSpec spec;

    @Override
    public Integer call() throws IOException, InterruptedException {
        if (pid == null) {
            listProcesses();
        } else {
            Ranges.require(spec, "PID", pid, 1, Integer.MAX_VALUE);
            showProcess(pid);
        }
        return 0;
    }

    private void listProcesses() throws IOException, InterruptedException {
        do {
            List<Map<String, Object>> summaries =
                    ProcessStatus.all().stream().map(ProcessStatus::summary).toList();
            System.out.println(json ? Json.of(Map.of("processes", summaries)) : StatTables.ofProcesses(summaries));
            Thread.sleep(watches ? INTERVAL_MILLIS : 0);
        } while (goesOn());
    }

    private void showProcess(int id) throws IOException, InterruptedException {
        ProcessStatus earlier = ProcessStatus.of(id);
        do {
            Thread.sleep(INTERVAL_MILLIS);
            ProcessStatus now = ProcessStatus.of(id);
            Map<String, Object> details = now.detailsSince(earlier);
            System.out.println(json ? Json.of(details) : StatTables.ofProcess(details));
            earlier = now;
        } while (goesOn());
    }

    /** The JVM ignores a closed pipe, so without this check {@code --watch | head} would never end. */
    private boolean goesOn() {
        return watches && !System.out.checkError();
    }
}
