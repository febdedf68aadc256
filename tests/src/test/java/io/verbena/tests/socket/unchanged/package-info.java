/** Socket programs that do not use Verbena, for the agent to move onto RDMA. */
package io.verbena.tests.socket.unchanged;
