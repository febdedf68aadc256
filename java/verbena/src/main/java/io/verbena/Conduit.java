package io.verbena;

import java.io.Closeable;
import java.io.IOException;
import java.lang.ref.Reference;
import java.net.InetSocketAddress;
import java.net.SocketException;
import java.nio.ByteBuffer;
import java.nio.channels.AsynchronousCloseException;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.SocketChannel;
import java.util.Objects;
import java.util.concurrent.locks.ReentrantLock;
import org.jspecify.annotations.Nullable;

/**
 * One socket's reads, writes and waits, whichever carrier it has. It fails as a {@code SocketChannel} does.
 *
 * <p>The locks are taken in the order reading, writing, the dialer's. Closing takes them all, so no call can be in a
 * carrier's memory when that goes.
 */
final class Conduit implements Closeable {
    final Dialer dialer;

    private final Blocking style;
    private final Direction reading = new Direction(Abi.READY_READ, "Read");
    private final Direction writing = new Direction(Abi.READY_WRITE, "Write");
    private volatile boolean isBlocking = true;

    private final class Direction {
        final ReentrantLock lock = new ReentrantLock();
        final Bytes bytes = new Bytes();
        final Spin spin = new Spin();
        final int operation;
        final String attempt;
        volatile boolean isShut;

        /** That of the call that holds the lock, once it has had to wait. */
        long deadline;

        Direction(int operation, String attempt) {
            this.operation = operation;
            this.attempt = attempt;
        }

        Bytes enter() throws IOException {
            return enter(0);
        }

        Bytes enter(int timeoutMillis) throws IOException {
            // The clock is read only by a call that waits, and the time then runs from its first wait.
            long queued = Blocking.NO_DEADLINE;
            if (!lock.tryLock()) {
                queued = Blocking.deadline(timeoutMillis);
                style.lock(lock, queued, attempt);
            }
            deadline = queued;
            return bytes;
        }

        void leave() {
            bytes.clear();
            lock.unlock();
        }
    }

    Conduit(RdmaSockets sockets, Blocking style, SocketSettings.Opener<SocketChannel> opener) {
        dialer = new Dialer(sockets, opener);
        this.style = style;
    }

    void setBlocking(boolean value) {
        isBlocking = value;
    }

    boolean isShut(boolean reads) {
        return (reads ? reading : writing).isShut;
    }

    /** Starts to connect to the peer if there is one, and finishes if it can or must. A timeout of 0 is none. */
    boolean connect(@Nullable InetSocketAddress peer, int timeoutMillis) throws IOException {
        reading.lock.lock();
        writing.lock.lock();
        try {
            long deadline = Blocking.deadline(timeoutMillis);
            boolean blocks = begin();
            if (peer != null) {
                dialer.connect(peer, timeoutMillis);
                if (!blocks) {
                    return false;
                }
            }
            while (!dialer.finishConnect() && blocks) {
                sleep(dialer.carrier(), Abi.READY_CONNECT, reading, deadline, "Connect");
            }
            return dialer.isConnected();
        } finally {
            writing.lock.unlock();
            reading.lock.unlock();
        }
    }

    /** Returns whether the call may block. */
    private boolean begin() throws IOException {
        dialer.requireOpen();
        boolean blocks = isBlocking;
        if (blocks && style == Blocking.AS_CHANNEL) {
            style.checkInterrupt();
        }
        return blocks;
    }

    int read(byte[] target, int offset, int length, int timeoutMillis) throws IOException {
        Objects.checkFromIndexSize(offset, length, target.length);
        return length == 0 ? 0 : (int) read(reading.enter(timeoutMillis).of(target, offset, length), timeoutMillis);
    }

    int read(ByteBuffer target) throws IOException {
        return (int) read(reading.enter().of(target), 0);
    }

    long read(ByteBuffer[] targets, int offset, int length) throws IOException {
        return read(reading.enter().of(targets, offset, length), 0);
    }

    private long read(Bytes target, int timeoutMillis) throws IOException {
        try {
            boolean blocks = begin();
            Carrier carrier = dialer.connectedCarrier();
            for (long spin = Spin.START; !reading.isShut; spin = idle(carrier, reading, spin)) {
                if (!target.hasRemaining()) {
                    return 0;
                }
                long count = carrier.read(target);
                if (count != 0 || !blocks) {
                    finishIdling(reading, spin);
                    return count;
                }
                if (reading.deadline == Blocking.NO_DEADLINE) {
                    reading.deadline = Blocking.deadline(timeoutMillis);
                }
            }
            return -1;
        } finally {
            reading.leave();
            Reference.reachabilityFence(this);
        }
    }

    void write(byte[] source, int offset, int length) throws IOException {
        Objects.checkFromIndexSize(offset, length, source.length);
        write(writing.enter().of(source, offset, length));
    }

    int write(ByteBuffer source) throws IOException {
        return (int) write(writing.enter().of(source));
    }

    long write(ByteBuffer[] sources, int offset, int length) throws IOException {
        return write(writing.enter().of(sources, offset, length));
    }

    private long write(Bytes source) throws IOException {
        try {
            boolean blocks = begin();
            Carrier carrier = dialer.connectedCarrier();
            if (writing.isShut) {
                throw style == Blocking.AS_CHANNEL ? new ClosedChannelException() : new SocketException("Broken pipe");
            }
            long total = 0;
            for (long spin = Spin.START; source.hasRemaining(); ) {
                long count = carrier.write(source);
                if (count > 0) {
                    total += count;
                    finishIdling(writing, spin);
                    spin = Spin.START;
                } else if (blocks) {
                    spin = idle(carrier, writing, spin);
                } else {
                    break;
                }
            }
            return total;
        } finally {
            writing.leave();
            Reference.reachabilityFence(this);
        }
    }

    /** Takes one step of a wait, and returns the state of its spin. */
    private long idle(Carrier carrier, Direction direction, long spin) throws IOException {
        if (spin != Spin.OVER && carrier instanceof StreamCarrier && !dialer.isClosed()) {
            return direction.spin.nextOrNone(spin);
        }
        sleep(carrier, direction.operation, direction, direction.deadline, direction.attempt);
        return Spin.OVER;
    }

    private static void finishIdling(Direction direction, long spin) {
        if (spin != Spin.START && spin != Spin.OVER) {
            direction.spin.paid();
        }
    }

    private void sleep(Carrier carrier, int operation, Direction direction, long deadline, String attempt)
            throws IOException {
        long object = carrier.waitable(operation);
        long stamp = Native.stamp(object);
        if (!dialer.isClosed() && !direction.isShut && carrier.arm(operation)) {
            style.sleep(object, stamp, deadline, attempt);
        }
        if (dialer.isClosed() || (direction == writing && writing.isShut && style == Blocking.AS_CHANNEL)) {
            throw new AsynchronousCloseException();
        }
        if (direction == writing && writing.isShut) {
            throw new SocketException("Broken pipe");
        }
    }

    int available() throws IOException {
        synchronized (dialer) {
            Carrier carrier = dialer.connectedCarrier();
            return reading.isShut ? 0 : carrier.available();
        }
    }

    /** Ends a call in that direction first, since it may be in the memory that this gives up. */
    void shutdown(boolean reads) throws IOException {
        Direction direction = reads ? reading : writing;
        Carrier carrier = dialer.connectedCarrier();
        direction.isShut = true;
        carrier.wake();
        direction.lock.lock();
        try {
            dialer.requireOpen();
            carrier.shutdown(reads);
        } finally {
            direction.lock.unlock();
        }
    }

    @Override
    public void close() throws IOException {
        close(false);
    }

    void close(boolean isRegistered) throws IOException {
        if (dialer.beginClose()) {
            reading.lock.lock();
            writing.lock.lock();
            try {
                dialer.release(style == Blocking.AS_SOCKET || isRegistered, !isRegistered);
            } finally {
                writing.lock.unlock();
                reading.lock.unlock();
            }
        }
    }
}
