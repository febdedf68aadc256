package io.verbena.benchmarks;

import com.sun.management.OperatingSystemMXBean;
import io.verbena.PollCompletions;
import io.verbena.ReceiveRequest;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.time.Duration;

/** Prints the share of a core that a JVM uses while it holds both ends of a connection and waits on one. */
public final class IdleCost {
    private static final Duration WAIT = Duration.ofSeconds(5);

    private IdleCost() {}

    public static void main(String[] args) throws IOException, InterruptedException {
        var hub = new Hub();
        hub.connect().far().postReceive(ReceiveRequest.empty());
        PollCompletions poll = hub.farQueue.preparePoll(1);
        var system = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
        poll.execute(Duration.ofSeconds(1));

        long before = system.getProcessCpuTime();
        poll.execute(WAIT);
        System.out.println((double) (system.getProcessCpuTime() - before) / WAIT.toNanos());
    }
}
