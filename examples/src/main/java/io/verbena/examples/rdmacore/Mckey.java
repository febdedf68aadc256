package io.verbena.examples.rdmacore;

import io.verbena.AddressHandle;
import io.verbena.MulticastGroup;
import io.verbena.RouteOptions;
import io.verbena.examples.support.Flags;
import java.io.IOException;
import java.net.InetAddress;
import java.util.ArrayList;
import java.util.List;

/** Sends to a multicast group, or receives from one, as rdma-core's {@code mckey} does. */
public final class Mckey {
    /** A sender waits this long, so that the switches and any receivers started at the same time can join the group. */
    private static final long PAUSE_MILLIS = 3000;

    public static void main(String[] args) throws IOException, InterruptedException {
        var flags = new Flags(args, "mckey -m GROUP [-s] [-o] " + DatagramNode.FLAGS);
        flags.require(flags.has('m') && (flags.has('s') || !flags.has('o')));
        InetAddress address = InetAddress.getByName(flags.text('m', ""));
        RouteOptions options = DatagramNode.routeOptions(flags);
        List<DatagramNode> nodes = new ArrayList<>();
        try (var group =
                flags.has('o') ? MulticastGroup.joinToSend(address, options) : MulticastGroup.join(address, options)) {
            while (nodes.size() < DatagramNode.queuePairCount(flags)) {
                nodes.add(new DatagramNode(group.device(), group.port(), flags));
            }
            if (flags.has('s')) {
                send(group, nodes);
            } else {
                receive(group, nodes);
            }
        } finally {
            nodes.forEach(DatagramNode::close);
        }
        System.out.println("test complete");
    }

    private static void send(MulticastGroup group, List<DatagramNode> nodes) throws IOException, InterruptedException {
        Thread.sleep(PAUSE_MILLIS);
        for (DatagramNode node : nodes) {
            try (AddressHandle destination = node.queuePair.createAddressHandle(group)) {
                node.send(destination, destination.queuePairNumber());
            }
        }
    }

    private static void receive(MulticastGroup group, List<DatagramNode> nodes)
            throws IOException, InterruptedException {
        for (DatagramNode node : nodes) {
            group.attach(node.queuePair);
        }
        System.out.println("Joined " + group.gid() + " on " + group.device());
        for (DatagramNode node : nodes) {
            node.receive();
        }
    }
}
