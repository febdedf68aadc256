package io.verbena.tests.lab;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.Access;
import io.verbena.Completion;
import io.verbena.CompletionQueue;
import io.verbena.CompletionStatus;
import io.verbena.Device;
import io.verbena.MemoryRegion;
import io.verbena.Provider;
import io.verbena.QueuePair;
import io.verbena.QueuePairAddress;
import io.verbena.QueuePairOptions;
import io.verbena.ReceiveRequest;
import io.verbena.SendRequest;
import io.verbena.Transport;
import io.verbena.tests.support.Side;
import io.verbena.tests.support.Soak;
import io.verbena.tests.support.Testbed;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.SplittableRandom;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Runs the same random verbs programs on the embedded device and on Soft-RoCE, and compares all that they see. */
class SameAnswersLabTest {
    // A region's zones. They are apart, so that no result depends on when a device reads a source.
    private static final int ZONE = 2048;
    private static final int RESULTS = ZONE;
    private static final int TARGETS = 2 * ZONE;
    private static final int RECEIVE_ZONE = 3 * ZONE;

    private static final int[] LENGTHS = {0, 1, 8, 64, 240, 241, 1000, 1024};

    /** Each fault ends a program, and the requests behind it are flushed. */
    private enum Fault {
        BAD_KEY,
        PAST_THE_END,
        NO_RIGHT,
        NO_RECEIVE,
        /** Soft-RoCE differs from hardware in these two, as FaultContractTest lists. */
        BAD_KEY_WITH_IMMEDIATE(Map.of(CompletionStatus.LOCAL_ACCESS_ERROR, CompletionStatus.REMOTE_ACCESS_ERROR)),
        RECEIVE_TOO_SMALL(Map.of(
                CompletionStatus.REMOTE_INVALID_REQUEST, CompletionStatus.REMOTE_OPERATION_ERROR,
                CompletionStatus.LOCAL_LENGTH_ERROR, CompletionStatus.LOCAL_OPERATION_ERROR));

        /** From hardware's status, which the embedded device gives, to Soft-RoCE's. */
        private final Map<CompletionStatus, CompletionStatus> softRoceStatuses;

        Fault() {
            this(Map.of());
        }

        Fault(Map<CompletionStatus, CompletionStatus> softRoceStatuses) {
            this.softRoceStatuses = softRoceStatuses;
        }
    }

    @RegisterExtension
    final Testbed testbed = new Testbed();

    @Test
    void bothDevicesGiveTheSameCompletionsErrorsAndMemory() throws Exception {
        long lines = 0;
        for (long seed = Soak.SEED; seed < Soak.SEED + Soak.sizeOr(12); seed++) {
            List<String> embedded = new Run(Device.EMBEDDED, seed).transcript();
            assertThat(embedded).as("seed %d", seed).isNotEmpty().isEqualTo(new Run(Testbed.DEVICE, seed).transcript());
            lines += embedded.size();
            testbed.closeAll();
        }
        Soak.report("%d programs gave the same %d results as on the embedded device", Soak.sizeOr(0), lines);
    }

    private final class Run {
        private final List<String> seen = new ArrayList<>();
        private final List<Side> sides = new ArrayList<>();
        private final Random random;
        private final Transport transport;
        private Map<CompletionStatus, CompletionStatus> softRoceStatuses = Map.of();
        private long lastId;

        Run(String device, long seed) throws IOException {
            // Neighbouring seeds give similar first numbers unless they are mixed.
            random = new Random(new SplittableRandom(seed).nextLong());
            transport = random.nextInt(3) > 0 ? Transport.RELIABLE_CONNECTED : pick(Transport.values());
            var options = QueuePairOptions.defaults()
                    .transport(transport)
                    .sendSegments(2)
                    .receiveSegments(2)
                    .inlineSize(64);
            for (int at = 0; at < 2; at++) {
                sides.add(new Side(testbed, testbed.own(Device.open(device)), options, null));
                sides.get(at).region.put(0, Testbed.randomBytes(Side.REGION_SIZE - at));
            }
            for (int at = 0; at < 2 && transport != Transport.UNRELIABLE_DATAGRAM; at++) {
                QueuePair near = sides.get(at).queuePair;
                QueuePairAddress far = sides.get(1 - at).queuePair.address();
                near.connect(far, near.routeTo(far), Testbed.options().receiverRetries(0));
            }
        }

        private <T> T pick(T[] values) {
            return values[random.nextInt(values.length)];
        }

        List<String> transcript() throws Exception {
            for (int batches = random.nextInt(1, 8); batches > 0; batches--) {
                int from = random.nextInt(2);
                runBatch(sides.get(from), sides.get(1 - from));
            }
            if (transport == Transport.RELIABLE_CONNECTED) {
                runFault(pick(Fault.values()), sides.get(0), sides.get(1));
            }
            for (Side side : sides) {
                seen.add(
                        side.queuePair.state() + " " + Arrays.hashCode(Testbed.read(side.region, 0, Side.REGION_SIZE)));
            }
            return seen;
        }

        /** The last request is a signaled send, so its two completions say that the batch is over. */
        private void runBatch(Side from, Side to) throws Exception {
            List<SendRequest> batch = new ArrayList<>();
            int kinds = switch (transport) {
                case UNRELIABLE_DATAGRAM -> 2;
                case UNRELIABLE_CONNECTED -> 4;
                case RELIABLE_CONNECTED -> 7;
            };
            int signaled = 0;
            int receives = 0;
            for (int left = random.nextInt(6); left >= 0; left--) {
                int kind = left == 0 ? 0 : random.nextInt(kinds);
                SendRequest request = request(kind, from, to).id(++lastId);
                if (kind <= 2) {
                    int split = random.nextInt(1, 300);
                    to.queuePair.postReceive(ReceiveRequest.into(to.region, RECEIVE_ZONE + random.nextInt(100), split)
                            .and(to.region, RECEIVE_ZONE + 500, 1200)
                            .id(++lastId));
                    receives++;
                }
                if (left == 0 || random.nextBoolean()) {
                    request = request.signaled();
                    signaled++;
                }
                batch.add(
                        transport == Transport.UNRELIABLE_DATAGRAM
                                ? request.to(from.handleFor(to))
                                : transport == Transport.RELIABLE_CONNECTED ? request.fenced() : request);
            }
            seen.add("posted " + from.queuePair.postSend(batch.toArray(SendRequest[]::new)));
            recordCompletions(from.sends, signaled);
            recordCompletions(to.receives, receives);
        }

        private SendRequest request(int kind, Side from, Side to) {
            int length = LENGTHS[random.nextInt(LENGTHS.length)];
            int near = random.nextInt(ZONE - length);
            long far = to.region.address() + TARGETS + random.nextInt(ZONE - 1024) / 8 * 8;
            int key = to.region.remoteKey();
            SendRequest request = switch (kind) {
                case 0 -> SendRequest.send(from.region, near, length / 2).and(from.region, 0, length - length / 2);
                case 1 -> SendRequest.send(from.region, near, length).immediate(random.nextInt());
                case 2 -> SendRequest.write(from.region, near, length, far, key).immediate(random.nextInt());
                case 3 -> SendRequest.write(from.region, near, length, far, key);
                case 4 -> SendRequest.read(from.region, RESULTS + near, length, far, key);
                case 5 -> SendRequest.fetchAndAdd(from.region, RESULTS + near / 16 * 8, far, key, random.nextLong());
                default -> {
                    long expected = random.nextBoolean() ? to.region.getLong(far - to.region.address()) : 0;
                    yield SendRequest.compareAndSwap(from.region, RESULTS + near / 16 * 8, far, key, expected, 1);
                }
            };
            return kind <= 3 && length <= 64 && random.nextBoolean() ? request.inline() : request;
        }

        private void runFault(Fault fault, Side from, Side to) throws Exception {
            if (from.device.provider() == Provider.EMBEDDED) {
                softRoceStatuses = fault.softRoceStatuses;
            }
            MemoryRegion closed = to.allocate(64, Access.LOCAL_WRITE);
            boolean reads = random.nextBoolean();
            SendRequest badKey =
                    SendRequest.write(from.region, 0, 8, to.region.address(), to.region.remoteKey() ^ 0x55);
            int end = Side.REGION_SIZE - random.nextInt(8);
            SendRequest faulty = switch (fault) {
                case BAD_KEY -> badKey;
                case BAD_KEY_WITH_IMMEDIATE -> badKey.immediate(1);
                case PAST_THE_END -> reads ? from.read(to.region, end, 8) : from.write(to.region, end, 8);
                case NO_RIGHT -> reads ? from.read(closed, 0, 8) : from.write(closed, 0, 8);
                case NO_RECEIVE, RECEIVE_TOO_SMALL -> from.send(random.nextInt(65, 1000));
            };
            int receives = fault == Fault.NO_RECEIVE ? 0 : 2;
            for (int count = 0; count < receives; count++) {
                to.queuePair.postReceive(ReceiveRequest.into(closed, 0, 64).id(++lastId));
            }
            from.receive(++lastId, RECEIVE_ZONE, 8);
            seen.add(fault + " "
                    + from.queuePair.postSend(faulty.id(++lastId), from.send(8).id(++lastId)));
            recordCompletions(from.sends, 2);
            recordCompletions(from.receives, 1);
            recordCompletions(to.receives, receives);
        }

        /** Records the fields that the verbs define for each completion. */
        private void recordCompletions(CompletionQueue queue, int count) throws Exception {
            for (int left = count; left > 0; left--) {
                Completion done = queue.await(Testbed.TIMEOUT);
                String line = done.id() + " " + softRoceStatuses.getOrDefault(done.status(), done.status());
                if (done.succeeded()) {
                    boolean hasLength = done.kind() != Completion.Kind.SEND && done.kind() != Completion.Kind.WRITE;
                    line += " " + done.kind() + (hasLength ? " " + done.length() : "")
                            + (done.hasImmediate() ? " " + done.immediate() : "");
                }
                seen.add(line);
            }
            seen.add("then " + queue.poll(8));
        }
    }
}
