package io.verbena.tests.fuzz;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.Gid;
import io.verbena.QueuePairAddress;
import io.verbena.RemoteBuffer;
import io.verbena.TaggedAddress;
import io.verbena.tests.support.Soak;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.function.Function;
import java.util.function.UnaryOperator;
import org.junit.jupiter.api.Test;

/** Every reader of an address or a token takes a damaged one whole, or refuses it by name. */
class AddressFuzzTest {
    private static final String PAIR = "rc,gid=v2/::ffff:192.0.2.1,lid=0,qp=17,psn=5,mtu=1024,reads=16,key=00000000";
    private static final String TAGGED = "[2001:db8::1]:7000/0123456789abcdef";
    private static final String LETTERS = "0123456789abcdefABCDEF:.,=/[]%-+ x\u0000\u0663\uff11";

    private final Random random = new Random(Soak.SEED);

    private <S, T> void fuzz(S sample, UnaryOperator<S> damage, Function<S, T> read, Function<T, S> write) {
        long taken = 0;
        long tries = Soak.sizeOr(400);
        for (long left = tries; left > 0; left--) {
            S input = sample;
            for (int changes = random.nextInt(1, 5); changes > 0; changes--) {
                input = damage.apply(input);
            }
            T value;
            try {
                value = read.apply(input);
            } catch (IllegalArgumentException refusal) {
                assertThat(refusal).as("for %s", input).hasMessageStartingWith("Cannot ");
                continue;
            }
            assertThat(read.apply(write.apply(value))).as("for %s", input).isEqualTo(value);
            taken++;
        }
        assertThat(taken).isStrictlyBetween(0L, tries);
    }

    private String damage(String text) {
        int at = random.nextInt(text.length() + 1);
        String letters = String.valueOf(LETTERS.charAt(random.nextInt(LETTERS.length())));
        int removed = Math.min(random.nextInt(3), text.length() - at);
        return text.substring(0, at)
                + letters.repeat(List.of(0, 1, 1, 1, 12).get(random.nextInt(5)))
                + text.substring(at + removed);
    }

    private byte[] damage(byte[] bytes) {
        byte[] copy = Arrays.copyOf(bytes, bytes.length + (random.nextInt(20) == 0 ? random.nextInt(-2, 3) : 0));
        copy[random.nextInt(copy.length)] = (byte) (random.nextBoolean() ? random.nextInt(-1, 2) : random.nextInt());
        return copy;
    }

    @Test
    void text() {
        fuzz(PAIR, this::damage, QueuePairAddress::parse, Object::toString);
        fuzz(TAGGED, this::damage, TaggedAddress::parse, Object::toString);
        fuzz("192.0.2.1:7000/0123456789abcdef", this::damage, TaggedAddress::parse, Object::toString);
        for (String gid : List.of("fe80::2:c903:0:1234", "192.0.2.1", "FE800000000000000002C90300001234")) {
            fuzz(gid, this::damage, Gid::parse, Object::toString);
        }
    }

    @Test
    void bytes() {
        fuzz(
                QueuePairAddress.parse(PAIR).toBytes(),
                this::damage,
                QueuePairAddress::fromBytes,
                QueuePairAddress::toBytes);
        fuzz(TaggedAddress.parse(TAGGED).toBytes(), this::damage, TaggedAddress::fromBytes, TaggedAddress::toBytes);
        byte[] token = new byte[RemoteBuffer.BYTES];
        token[2] = 1;
        fuzz(token, this::damage, RemoteBuffer::fromBytes, RemoteBuffer::toBytes);
    }
}
