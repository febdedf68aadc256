package io.verbena.examples.rdmacore;

import io.verbena.AddressHandle;
import io.verbena.Completion;
import io.verbena.Connection;
import io.verbena.Listener;
import io.verbena.RouteOptions;
import io.verbena.examples.support.Flags;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/** Looks up a datagram service and exchanges datagrams with it, as rdma-core's {@code udaddy} does. */
public final class Udaddy {
    private static final int PORT = 7174;

    public static void main(String[] args) throws IOException, InterruptedException {
        var flags = new Flags(args, "udaddy [-s SERVER] " + DatagramNode.FLAGS + " [-t TYPE_OF_SERVICE]");
        RouteOptions options = DatagramNode.routeOptions(flags).datagramService();
        options = flags.has('t') ? options.typeOfService(flags.number('t', 0, 0, 255)) : options;
        List<DatagramNode> nodes = new ArrayList<>();
        try {
            if (flags.has('s')) {
                runClient(flags, options, nodes);
            } else {
                runServer(flags, options, nodes);
            }
        } finally {
            nodes.forEach(DatagramNode::close);
        }
        System.out.println("test complete");
    }

    private static void runClient(Flags flags, RouteOptions options, List<DatagramNode> nodes)
            throws IOException, InterruptedException {
        var server = InetSocketAddress.createUnresolved(flags.text('s', ""), PORT);
        while (nodes.size() < DatagramNode.queuePairCount(flags)) {
            try (Connection lookup = Connection.resolve(server, options)) {
                var node = new DatagramNode(lookup.device(), lookup.devicePort(), flags);
                nodes.add(node);
                lookup.connect(node.queuePair);
                try (AddressHandle service = node.queuePair.createAddressHandle(lookup)) {
                    node.send(service, service.queuePairNumber());
                }
            }
        }
        for (DatagramNode node : nodes) {
            node.receive();
        }
    }

    private static void runServer(Flags flags, RouteOptions options, List<DatagramNode> nodes)
            throws IOException, InterruptedException {
        try (Listener listener = Listener.bind(new InetSocketAddress(flags.text('b', "0.0.0.0"), PORT), options)) {
            System.out.println("Listening on port " + listener.port());
            for (var timeout = Duration.ofDays(1);
                    nodes.size() < DatagramNode.queuePairCount(flags);
                    timeout = Duration.ofSeconds(30)) {
                try (Connection lookup = listener.awaitRequest(timeout)) {
                    var node = new DatagramNode(lookup.device(), lookup.devicePort(), flags);
                    nodes.add(node);
                    lookup.accept(node.queuePair);
                }
            }
        }
        for (DatagramNode node : nodes) {
            Completion first = node.receive();
            try (AddressHandle client = node.queuePair.createAddressHandle(first)) {
                node.send(client, first.immediate());
            }
        }
    }
}
