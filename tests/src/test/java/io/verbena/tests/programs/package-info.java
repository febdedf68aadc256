/** The command line and the examples, run as users run them. */
package io.verbena.tests.programs;
