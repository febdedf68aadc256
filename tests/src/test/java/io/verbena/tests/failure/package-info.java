/** What a program sees, at every layer, when its peer dies, its link goes down or its device is removed. */
package io.verbena.tests.failure;
