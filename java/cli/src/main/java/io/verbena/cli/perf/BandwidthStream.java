package io.verbena.cli.perf;

import io.verbena.PostSend;
import java.io.IOException;
import java.util.stream.IntStream;

/** The stream of a bandwidth drill: lists of requests, each signaled at its end, keeping the send queue full. */
final class BandwidthStream {
    /** A send that finds no receive is lost on an unreliable transport, so the receiver signals after this many. */
    private static final int CREDIT = TestConnection.DEPTH / 4;

    private final TestConnection link;
    private final boolean needsCredit;
    private final PostSend[] lists = new PostSend[TestConnection.DEPTH / TestConnection.LIST];
    private final PostSend[] singles = new PostSend[lists.length];
    private int next;

    BandwidthStream(TestConnection link) throws IOException {
        this.link = link;
        needsCredit = !link.plan.isReliable() && link.plan.drill() == TestType.SEND_BW;
        for (int list = 0; list < lists.length; list++) {
            IntStream slots = IntStream.range(list * TestConnection.LIST, (list + 1) * TestConnection.LIST);
            lists[list] =
                    link.queuePair.prepareSend(slots.mapToObj(link::request).toList());
            lists[list].request(TestConnection.LIST - 1).signaled(true);
            singles[list] =
                    link.queuePair.prepareSend(link.request(list * TestConnection.LIST).signaled());
        }
    }

    /** Returns once all have completed. */
    void send(long first, int count) throws IOException, InterruptedException {
        int credits = 0;
        for (int done = 0; done < count; ) {
            for (; needsCredit && done >= (credits + 2) * CREDIT; credits++) {
                link.awaitSignal(link.patience);
            }
            done += postNext(first + done, count - done);
        }
        link.drainTo(0);
        for (; needsCredit && credits < count / CREDIT; credits++) {
            link.awaitSignal(link.patience);
        }
    }

    private int postNext(long first, int left) throws IOException, InterruptedException {
        link.drainTo(lists.length - 1);
        PostSend list = left >= TestConnection.LIST ? lists[next] : singles[next];
        for (int i = 0; link.hasSlots && i < list.size(); i++) {
            link.stamp(link.outbox(next * TestConnection.LIST + i), first + i);
        }
        link.post(list);
        next = (next + 1) % lists.length;
        return list.size();
    }

    void receive(long first, int count) throws IOException, InterruptedException {
        for (int i = 0; i < count; i++) {
            link.receive(first + i, link.hasSlots);
            if (needsCredit && (i + 1) % CREDIT == 0) {
                link.signal(0);
            }
        }
    }
}
