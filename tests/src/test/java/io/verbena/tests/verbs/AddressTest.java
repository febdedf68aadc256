package io.verbena.tests.verbs;

import static org.assertj.core.api.Assertions.assertThat;

import io.verbena.Gid;
import io.verbena.QueuePairAddress;
import io.verbena.Transport;
import io.verbena.tests.support.Testbed;
import java.util.HexFormat;
import java.util.Locale;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import net.jqwik.api.constraints.IntRange;
import net.jqwik.api.constraints.Size;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The text and byte forms of GIDs and of queue pairs' addresses. */
class AddressTest {
    private static final String TEXT = "rc,gid=v2/::ffff:192.0.2.1,lid=0,qp=17,psn=5,mtu=1024,reads=16,key=00000000";

    @Property(seed = "4", tries = 300)
    void everyAddressSurvivesBothForms(
            @ForAll Transport transport,
            @ForAll @Size(16) byte[] gid,
            @ForAll char lid,
            @ForAll @IntRange(max = 0xff_ffff) int number,
            @ForAll int key) {
        var address = QueuePairAddress.of(transport, lid, Gid.of(gid), number, 0xff_ffff - number)
                .queueKey(key)
                .servedReads(number & 0xff)
                .mtu(256 << number % 5);

        assertThat(QueuePairAddress.parse(address.toString())).isEqualTo(address);
        assertThat(QueuePairAddress.fromBytes(address.toBytes()))
                .isEqualTo(address)
                .hasSameHashCodeAs(address);
    }

    @Test
    void bothFormsAreFixed() {
        assertThat(HexFormat.of().formatHex(QueuePairAddress.parse(TEXT).toBytes()))
                .isEqualTo("01020000" + "00000000000000000000ffffc0000201" + "00000011" + "00000005" + "00000000"
                        + "04001002");
        assertThat(QueuePairAddress.parse("\ufeff \u00a0" + TEXT.toUpperCase(Locale.ROOT) + "\r\n"))
                .hasToString(TEXT);
    }

    @Test
    void aDamagedAddressIsRefused() {
        var wrong = IllegalArgumentException.class;
        for (int length = 0; length < TEXT.length(); length++) {
            String cut = TEXT.substring(0, length);
            Testbed.assertRefused(() -> QueuePairAddress.parse(cut), wrong, "Pass the whole of");
        }
        Testbed.assertRefused(() -> QueuePairAddress.parse(TEXT.replace("1024", "1000")), wrong, "MTU");
        Testbed.assertRefused(() -> QueuePairAddress.parse(TEXT.replace("17", "16777216")), wrong, "queue pair number");
        Testbed.assertRefused(
                () -> QueuePairAddress.parse(TEXT.replace("::ffff:192.0.2.1", "localhost")), wrong, "as a GID");
        Testbed.assertRefused(() -> QueuePairAddress.fromBytes(new byte[QueuePairAddress.BYTES]), wrong, "toBytes");
        Testbed.assertRefused(() -> QueuePairAddress.fromBytes(new byte[0]), wrong, "toBytes");
    }

    @ParameterizedTest
    @CsvSource({
        "192.0.2.1, ::ffff:192.0.2.1",
        "0000:0000:0000:0000:0000:ffff:c000:0201, ::ffff:192.0.2.1",
        "FE800000000000000002C90300001234, fe80::2:c903:0:1234",
        "1:0:0:2:0:0:0:3, 1:0:0:2::3",
        "0:0:0:0:0:0:0:0, ::",
        "0:0:0:0:0:0:0:1, ::1",
        "1:0:0:0:0:0:0:0, 1::",
        "1:0:2:3:4:5:6:7, 1:0:2:3:4:5:6:7"
    })
    void aGidIsReadAsToolsPrintItAndWrittenShort(String typed, String written) {
        assertThat(Gid.parse(typed)).hasToString(written);
    }
}
