package io.verbena.tests;

import io.verbena.ConnectionOptions;
import io.verbena.Endpoint;
import io.verbena.EndpointGroup;
import io.verbena.EndpointOptions;
import io.verbena.Listener;
import io.verbena.MemoryRegion;
import io.verbena.SendRequest;
import io.verbena.TaggedAddress;
import io.verbena.TaggedEndpoint;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;

/** The program that {@link Survivor} kills. It gets into every phase of every layer at once, and stays there. */
final class Victim {
    static final int LENGTH = Rig.IN_LAB ? 20_000 : 1 << 20;
    static final Duration HOUR = Duration.ofHours(1);

    private Victim() {}

    /** Keepalive is off, so that only the death itself can end a wait. */
    static EndpointOptions options() {
        return Endpoints.options().keepalive(Duration.ZERO).connectTimeout(HOUR).receiveBacklog(0);
    }

    static ConnectionOptions offering(MemoryRegion region) {
        return Rig.options()
                .privateData(ByteBuffer.allocate(12)
                        .putLong(region.address())
                        .putInt(region.remoteKey())
                        .array());
    }

    /** Writes to the memory that the peer offered, until that fails. */
    static Object stream(Side side, MemoryRegion source, AtomicLong count) throws Exception {
        ByteBuffer offer = ByteBuffer.wrap(side.connection.privateData());
        SendRequest write = SendRequest.write(source, 0, LENGTH, offer.getLong(), offer.getInt());
        while (true) {
            side.perform(write);
            count.incrementAndGet();
            Thread.sleep(Rig.IN_LAB ? 100 : 0);
        }
    }

    /** Takes the survivor's ports for verbs and for endpoints, its tagged address, and its port for sockets. */
    public static void main(String[] arguments) throws Exception {
        var rig = new Rig();
        int verbsPort = Integer.parseInt(arguments[0]);
        rig.resolve(Rig.HOST, verbsPort).connect(rig.side().queuePair, Rig.options());
        Side busy = rig.side();
        MemoryRegion region = busy.allocate(LENGTH, Rig.ALL_RIGHTS);
        busy.connection = rig.resolve(Rig.HOST, verbsPort);
        busy.connection.connect(busy.queuePair, offering(region));
        rig.resolve(Rig.HOST, verbsPort)
                .startConnect(rig.side().queuePair, Rig.options().timeout(HOUR));

        EndpointGroup group = Endpoints.group(rig, options().linger(HOUR));
        List<Endpoint> endpoints = new ArrayList<>();
        for (int count = 0; count < 4; count++) {
            endpoints.add(Rig.keep(group.connect(Rig.HOST, Integer.parseInt(arguments[1]))));
        }
        for (int count = 0; count < 20; count++) {
            endpoints.get(3).sendAsync(new byte[8]);
        }
        endpoints.get(3).closeAsync();
        TaggedEndpoint tagged = Rig.keep(group.openTagged(new InetSocketAddress(Rig.HOST, 0)));
        tagged.send(tagged.insert(TaggedAddress.parse(arguments[2])), 0, new byte[0], HOUR);

        DoomedSockets.connect(rig, Integer.parseInt(arguments[3]));

        Listener deaf = rig.listener();
        System.out.println("on port " + deaf.port());
        for (int layer = 0; layer < 3; layer++) {
            rig.own(deaf.awaitRequest(HOUR));
        }
        Rig.keep(rig);
        Rig.inBackground(() -> stream(busy, region, new AtomicLong()));
        while (true) {
            endpoints.get(1).send(endpoints.get(1).receive(HOUR), HOUR);
        }
    }
}
