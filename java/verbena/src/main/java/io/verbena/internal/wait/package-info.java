/** How a call waits: deadlines, spinning, and the sleep of platform threads and of virtual threads. */
@NullMarked
package io.verbena.internal.wait;

import org.jspecify.annotations.NullMarked;
