/** Fuzzers: random calls to the whole API ({@code RandomCalls}), and damaged input for its parsers. */
package io.verbena.tests.fuzz;
