package io.verbena.plain;

import java.lang.management.ManagementFactory;
import java.util.Collection;
import java.util.Collections;
import javax.management.JMException;
import javax.management.ObjectName;
import org.openjdk.jmh.infra.BenchmarkParams;
import org.openjdk.jmh.infra.IterationParams;
import org.openjdk.jmh.profile.InternalProfiler;
import org.openjdk.jmh.results.AggregationPolicy;
import org.openjdk.jmh.results.IterationResult;
import org.openjdk.jmh.results.ScalarResult;

/** Adds {@code cpu} to JMH's results: the processor time of all of the measuring JVM's threads, for each operation. */
public final class CpuProfiler implements InternalProfiler {
    private long before;

    /** Reads the attribute by name, since IBM's JDK declares it on a different interface. */
    private static long processNanos() {
        try {
            ObjectName system = new ObjectName(ManagementFactory.OPERATING_SYSTEM_MXBEAN_NAME);
            return (Long) ManagementFactory.getPlatformMBeanServer().getAttribute(system, "ProcessCpuTime");
        } catch (JMException e) {
            throw new IllegalStateException("This JVM does not report its processor time.", e);
        }
    }

    @Override
    public String getDescription() {
        return "Processor time for each operation";
    }

    @Override
    public void beforeIteration(BenchmarkParams benchmark, IterationParams iteration) {
        before = processNanos();
    }

    @Override
    public Collection<ScalarResult> afterIteration(
            BenchmarkParams benchmark, IterationParams iteration, IterationResult result) {
        double each = (double) (processNanos() - before) / result.getMetadata().getAllOps();
        return Collections.singleton(new ScalarResult("cpu", each, "ns/op", AggregationPolicy.AVG));
    }
}
