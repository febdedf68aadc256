/**
 * The background half of an endpoint group: its progress loop, the futures that the loop completes, and the Flight
 * Recorder events.
 */
@NullMarked
package io.verbena.internal.endpoint;

import org.jspecify.annotations.NullMarked;
