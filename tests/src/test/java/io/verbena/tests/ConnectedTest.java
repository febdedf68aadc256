package io.verbena.tests;

import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.extension.RegisterExtension;

/** For tests that each start with a reliable connection. */
abstract class ConnectedTest {
    @RegisterExtension
    final Rig rig = new Rig();

    Side client;
    Side server;

    @BeforeEach
    void connect() throws Exception {
        Rig.Pair pair = rig.pair();
        client = pair.client();
        server = pair.server();
    }
}
