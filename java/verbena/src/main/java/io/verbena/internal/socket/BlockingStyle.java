package io.verbena.internal.socket;

import io.verbena.internal.wait.Deadlines;
import io.verbena.internal.wait.VirtualThreads;
import io.verbena.internal.wait.Waits;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.net.SocketTimeoutException;
import java.nio.channels.ClosedByInterruptException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantLock;

/** How a socket's blocking calls sleep, and what ends them. */
public enum BlockingStyle {
    /** An interrupt ends the call, and the caller then closes the channel. */
    AS_CHANNEL,

    /** An interrupt ends the call only on a virtual thread. The JDK's {@code Socket} then closes itself. */
    AS_SOCKET;

    void checkInterrupt() throws IOException {
        if (Thread.currentThread().isInterrupted()) {
            if (this == AS_CHANNEL) {
                throw new ClosedByInterruptException();
            }
            if (VirtualThreads.isCurrent()) {
                throw new InterruptedIOException("Closed by interrupt");
            }
        }
    }

    /** Waits for a lock that another thread holds while it sleeps. */
    void lock(ReentrantLock lock, long deadline, String callName) throws IOException {
        boolean wasInterrupted = false;
        try {
            while (!lock.tryLock()) {
                try {
                    if (lock.tryLock(timeLeft(deadline, callName), TimeUnit.NANOSECONDS)) {
                        return;
                    }
                } catch (InterruptedException e) {
                    Thread.currentThread().interrupt();
                    checkInterrupt();
                    wasInterrupted = Thread.interrupted();
                }
            }
        } finally {
            if (wasInterrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }

    private static long timeLeft(long deadline, String callName) throws SocketTimeoutException {
        long left = Deadlines.nanosLeft(deadline);
        if (left <= 0) {
            throw new SocketTimeoutException(callName + " timed out");
        }
        return left;
    }

    /** As {@link Waits#sleep}. {@code callName} starts the message of a timeout. */
    void sleep(long object, long stamp, long deadline, String callName) throws IOException {
        checkInterrupt();
        long left = timeLeft(deadline, callName);
        boolean wasInterrupted = this == AS_SOCKET && !VirtualThreads.isCurrent() && Thread.interrupted();
        try {
            Waits.sleep(object, stamp, left);
        } finally {
            if (wasInterrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }
}
