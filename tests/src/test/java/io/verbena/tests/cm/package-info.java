/** The connection manager: listeners, connections, their events, and which device an address goes to. */
package io.verbena.tests.cm;
