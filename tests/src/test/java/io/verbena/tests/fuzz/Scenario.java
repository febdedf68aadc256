package io.verbena.tests.fuzz;

import java.util.List;
import java.util.Random;

/**
 * One kind of {@link Fixture}: how to set it up, and the actions that make valid traffic in it. {@link
 * ReflectiveCaller} makes all the other calls on the fixture's objects.
 */
record Scenario(String name, Action setUp, List<Action> actions) {
    /** It may throw whatever the API documents, and may wait only briefly, except through {@link Fixture#await}. */
    interface Action {
        void run(Fixture scene, Random random) throws Exception;
    }
}
