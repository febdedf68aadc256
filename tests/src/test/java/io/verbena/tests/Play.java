package io.verbena.tests;

import java.util.List;
import java.util.Random;

/**
 * One kind of {@link Scene} for {@link RandomCalls}: how to set it up, and what makes traffic in it. {@link AnyCall}
 * supplies all the other calls on whatever the scene keeps.
 */
record Play(String name, Action setUp, List<Action> actions) {
    /** It may throw whatever the API documents, and may wait only briefly, except through {@link Scene#await}. */
    interface Action {
        void run(Scene scene, Random random) throws Exception;
    }
}
