/** Sockets, channels, selectors and the agent. The JDK's own sockets define the right behaviour. */
package io.verbena.tests.socket;
