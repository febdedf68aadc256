/** Holds today's build to the latest release. {@code ./dev soak released} builds that release and runs these. */
package io.verbena.tests.release;
