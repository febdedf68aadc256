package io.verbena;

import jdk.jfr.Category;
import jdk.jfr.DataAmount;
import jdk.jfr.Event;
import jdk.jfr.FlightRecorder;
import jdk.jfr.Label;
import jdk.jfr.Name;
import jdk.jfr.StackTrace;

/**
 * The events for JDK Flight Recorder. Their classes are loaded only once it runs, which spares every other start-up.
 */
final class FlightEvents {
    private static final boolean HAS_RECORDER =
            ModuleLayer.boot().findModule("jdk.jfr").isPresent();

    private FlightEvents() {}

    static boolean areWanted() {
        return HAS_RECORDER && FlightRecorder.isInitialized();
    }

    @Name("io.verbena.EndpointGroup")
    @Label("Endpoint Group")
    @Category("Verbena")
    @StackTrace(false)
    static final class Group extends Event {
        String group = "";
        long connections;
        long messagesSent;
        long messagesReceived;

        @DataAmount
        long bytesSent;

        @DataAmount
        long bytesReceived;

        @DataAmount
        long bytesRead;

        @DataAmount
        long bytesWritten;

        long creditStalls;

        @DataAmount
        long backlogBytes;

        @DataAmount
        long registeredBytes;

        @DataAmount
        long leasedBytes;

        static void record(String name, EndpointCounters counters) {
            var event = new Group();
            event.group = name;
            event.messagesSent = counters.messagesSent();
            event.messagesReceived = counters.messagesReceived();
            event.bytesSent = counters.bytesSent();
            event.bytesReceived = counters.bytesReceived();
            event.bytesRead = counters.bytesRead();
            event.bytesWritten = counters.bytesWritten();
            event.creditStalls = counters.creditStalls();
            event.backlogBytes = counters.backlogBytes();
            event.connections = counters.connections();
            event.registeredBytes = counters.fields[Abi.COUNTER_REGISTERED_BYTES];
            event.leasedBytes = counters.fields[Abi.COUNTER_LEASED_BYTES];
            event.commit();
        }
    }

    @Name("io.verbena.BufferLeak")
    @Label("Buffer Leak")
    @Category("Verbena")
    @StackTrace(false)
    static final class Leak extends Event {
        @DataAmount
        long length;

        static void record(long length) {
            var event = new Leak();
            event.length = length;
            event.commit();
        }
    }
}
