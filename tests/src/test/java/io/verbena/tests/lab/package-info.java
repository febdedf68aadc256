/** Verbena on Soft-RoCE in the lab's virtual machine, beside rdma-core's tools. Other packages have lab tests too. */
package io.verbena.tests.lab;
