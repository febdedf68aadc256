/** Descriptors, mappings and locked memory: they must not leak, and running out of them must do no harm. */
package io.verbena.tests.resources;
