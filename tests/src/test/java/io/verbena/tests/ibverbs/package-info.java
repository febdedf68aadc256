/** The ibverbs provider, run against the stub driver in tests/stub-driver. */
package io.verbena.tests.ibverbs;
