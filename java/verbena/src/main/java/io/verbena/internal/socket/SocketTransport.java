package io.verbena.internal.socket;

import io.verbena.internal.jni.Native;
import java.io.IOException;
import java.net.InetSocketAddress;

/** What takes a socket's bytes: an RDMA stream or a TCP channel. Only {@link #close} may block. */
public interface SocketTransport {
    /** Stands for no kernel descriptor. */
    int NO_DESCRIPTOR = -1;

    /** Returns whether the connection is made, and throws if it never will be. */
    boolean finishConnect() throws IOException;

    /** Returns how many bytes it read, or -1 at the end of the stream. There must be room for one. */
    long read(UserBuffers target) throws IOException;

    /** Returns how many bytes it took, which need not be all that it could. There must be one. */
    long write(UserBuffers source) throws IOException;

    int available() throws IOException;

    void shutdown(boolean reads) throws IOException;

    /** Returns the native object to sleep on for one of {@code SelectionKey}'s operations. */
    long waitable(int operation) throws IOException;

    /** Gets ready for that sleep. Returns false if there is no need for it. */
    boolean arm(int operation) throws IOException;

    /** Ends the sleeps that are under way. */
    void wake();

    /** Returns the native stream, which is worth polling, or {@link Native#NONE}. */
    long stream();

    int descriptor();

    InetSocketAddress localAddress() throws IOException;

    /** No read, write or sleep may be under way. A negative linger time is none. */
    void close(int lingerSeconds) throws IOException;
}
