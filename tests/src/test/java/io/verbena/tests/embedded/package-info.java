/** What only the embedded device does. */
package io.verbena.tests.embedded;
