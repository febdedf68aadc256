package io.verbena.tests.fuzz;

import java.util.List;
import java.util.Random;

/**
 * One kind of {@link Fixture}: how to set it up, and the actions that make valid traffic in it. {@link
 * ReflectiveCaller} makes all the other calls on the fixture's objects.
 */
record Scenario(String name, Oracle.Contract contract, Action setUp, List<Action> actions) {
    Scenario(String name, Action setUp, List<Action> actions) {
        this(name, Oracle.Contract.VERBENA, setUp, actions);
    }

    /** One step. It may throw what the API documents. A long wait must go through {@link Fixture#await}. */
    interface Action {
        void run(Fixture fixture, Random random) throws Exception;
    }
}
