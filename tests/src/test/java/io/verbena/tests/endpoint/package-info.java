/** Endpoints: messages, one-sided transfers, tagged messaging and the buffer pool. */
package io.verbena.tests.endpoint;
