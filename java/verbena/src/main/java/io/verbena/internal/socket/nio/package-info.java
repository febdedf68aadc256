/** NIO on top of the shared socket code: the channels, their socket adapters, the selector and its provider. */
@NullMarked
package io.verbena.internal.socket.nio;

import org.jspecify.annotations.NullMarked;
