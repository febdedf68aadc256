/** What the tests of every subject share: the device under test, connected pairs, and child processes. */
package io.verbena.tests.support;
