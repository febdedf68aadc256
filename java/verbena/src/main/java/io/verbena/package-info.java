/**
 * RDMA in three layers, on RDMA devices or on the embedded one.
 *
 * <p>Most new programs start at {@link io.verbena.EndpointGroup}, for messages. Those that have sockets start at {@link
 * io.verbena.RdmaSockets}, whose sockets follow the JDK's rules and not those below.
 *
 * <p>With verbs, a server starts at {@link io.verbena.Listener} and a client at {@link io.verbena.Connection}. Each
 * then makes a {@link io.verbena.ProtectionDomain}, a {@link io.verbena.CompletionQueue} and a {@link
 * io.verbena.QueuePair} on the connection's {@link io.verbena.Device}, posts its first receives, and connects or
 * accepts. The data path is {@link io.verbena.PostSend}, {@link io.verbena.PostReceive} and {@link
 * io.verbena.PollCompletions}.
 *
 * <h2>Rules that hold everywhere</h2>
 *
 * <ul>
 *   <li>Objects may be closed in any order, from any thread, and more than once. What was made from a closed object
 *       keeps working. The closed object itself, and a call prepared on it, throw {@link
 *       java.lang.IllegalStateException}.
 *   <li>A prepared call belongs to one thread at a time, and so does any class that says so. Everything else may be
 *       shared.
 *   <li>An object that is dropped while it is open is reported to the logger {@code io.verbena}, with where it was
 *       made, at a later garbage collection. It is closed once no open child, posted request or peer can be using it.
 *   <li>Every wait takes a timeout, throws {@link java.lang.InterruptedException} when interrupted, and throws {@link
 *       java.lang.IllegalStateException} when the object it waits on is closed. When the time is up, the methods of
 *       endpoints and those named {@code await} throw {@link io.verbena.RdmaTimeoutException}, and the others return
 *       nothing.
 *   <li>A mistake in the program is an unchecked exception; a failure of the device, the network or the peer is an
 *       {@link io.verbena.RdmaException}. Methods that declare none, as {@code execute} does, wrap it in {@link
 *       java.io.UncheckedIOException}.
 *   <li>Later releases may add constants to the enums.
 * </ul>
 *
 * <h2>Safety</h2>
 *
 * <p>No call of this package crashes the JVM, however it is misused. The exception is {@code registerUnsafe}, which
 * trusts its caller to keep the memory alive.
 *
 * <p>That promise covers the exported API, which is this package alone. It does not cover {@code io.verbena.internal}
 * and the packages below it. Their classes can be reached from the class path, but they take raw addresses, and any
 * release may change them.
 */
@NullMarked
package io.verbena;

import org.jspecify.annotations.NullMarked;
