/** {@code Socket} and {@code ServerSocket} on top of the shared socket code, with their factories. */
@NullMarked
package io.verbena.internal.socket.net;

import org.jspecify.annotations.NullMarked;
