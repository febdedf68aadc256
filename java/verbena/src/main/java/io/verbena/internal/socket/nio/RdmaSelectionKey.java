package io.verbena.internal.socket.nio;

import io.verbena.RdmaException;
import io.verbena.internal.jni.Abi;
import io.verbena.internal.jni.Native;
import io.verbena.internal.socket.Selectable;
import java.nio.channels.CancelledKeyException;
import java.nio.channels.IllegalSelectorException;
import java.nio.channels.SelectableChannel;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.nio.channels.spi.AbstractSelectionKey;
import org.jspecify.annotations.Nullable;

/** Ties one of Verbena's channels, or one of the JDK's, to an {@link RdmaSelector}. */
final class RdmaSelectionKey extends AbstractSelectionKey implements Selectable.Key {
    static final int NO_TOKEN = -1;

    /** Null for a channel of the JDK's. */
    final @Nullable Selectable selectable;

    // Only the thread that is selecting touches these.
    int token = NO_TOKEN;
    int watched;
    long lastRound;

    private final RdmaSelector selector;
    private final SelectableChannel channel;
    private volatile int interest;
    private volatile int ready;

    RdmaSelectionKey(RdmaSelector selector, SelectableChannel channel) {
        this.selector = selector;
        this.channel = channel;
        if (channel instanceof RdmaSocketChannel client) {
            selectable = client.core.connector;
        } else if (channel instanceof RdmaServerSocketChannel server) {
            selectable = server.core;
        } else if (channel.getClass().getPackageName().startsWith("sun.nio.ch")) {
            selectable = null;
        } else {
            throw new IllegalSelectorException();
        }
    }

    /** Sets the interest at registration. The channel has already validated it. */
    void setFirstInterest(int operations) {
        interest = operations;
    }

    @Override
    public void refresh() {
        selector.update(this);
        selector.wakeSleeper();
    }

    /** Tells native code what to watch. */
    void updateNativeEntry(long nativeSelector) throws RdmaException {
        Selectable.Watch watch = selectable != null
                ? selectable.watch()
                : new Selectable.Watch(Native.NONE, Native.descriptorOf(channel), channel.validOps());
        watched = interest & watch.operations();
        Native.setSelectorEntry(nativeSelector, token, watch.source(), watch.descriptor(), watched);
    }

    /** Returns the ready operations that the bits of a native event stand for. */
    int operationsOf(int events) {
        int operations = events & watched;
        if (selectable == null && (events & Abi.READY_FAILED) == 0 && channel instanceof SocketChannel socket) {
            // To the kernel, being connected and being writable are one thing.
            return operations & (socket.isConnected() ? ~OP_CONNECT : OP_CONNECT);
        }
        return operations;
    }

    /** Returns whether the ready set changed. */
    boolean setReady(int operations, boolean keepsOld) {
        int old = keepsOld ? ready : 0;
        if (ready != (old | operations)) {
            ready = old | operations;
        }
        return (operations & ~old) != 0;
    }

    private void requireValid() {
        if (!isValid()) {
            throw new CancelledKeyException();
        }
    }

    @Override
    public SelectableChannel channel() {
        return channel;
    }

    @Override
    public Selector selector() {
        return selector;
    }

    @Override
    public int interestOps() {
        requireValid();
        return interest;
    }

    @Override
    public SelectionKey interestOps(int operations) {
        requireValid();
        if ((operations & ~channel.validOps()) != 0) {
            throw new IllegalArgumentException("This channel has no such operations: " + operations);
        }
        if (interest != operations) {
            interest = operations;
            selector.update(this);
        }
        return this;
    }

    @Override
    public int readyOps() {
        requireValid();
        return ready;
    }
}
