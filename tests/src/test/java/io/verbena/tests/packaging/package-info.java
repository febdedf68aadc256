/** What ships: the jar, its API, the loading of its native library, and the manual. */
package io.verbena.tests.packaging;
