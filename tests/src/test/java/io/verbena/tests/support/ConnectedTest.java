package io.verbena.tests.support;

import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.extension.RegisterExtension;

/** For tests that each start with a reliable connection. */
public abstract class ConnectedTest {
    @RegisterExtension
    protected final Testbed testbed = new Testbed();

    protected Side client;
    protected Side server;

    @BeforeEach
    void connect() throws Exception {
        Testbed.Pair pair = testbed.pair();
        client = pair.client();
        server = pair.server();
    }
}
