/**
 * What {@code java.net} sockets and NIO channels share: connecting, accepting, reading and writing over RDMA or TCP,
 * and the rules that choose between the two.
 */
@NullMarked
package io.verbena.internal.socket;

import org.jspecify.annotations.NullMarked;
