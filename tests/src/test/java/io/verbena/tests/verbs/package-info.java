/** The verbs layer: devices, memory, queues, work requests and stateful calls. */
package io.verbena.tests.verbs;
