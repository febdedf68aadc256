/** What the layers above share: IP addresses, checks of settings, the reclaiming of dropped objects, and warnings. */
@NullMarked
package io.verbena.internal.util;

import org.jspecify.annotations.NullMarked;
