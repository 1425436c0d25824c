package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.util.Arrays;
import org.apache.activemq.util.ByteSequence;

/** Texts that may be longer than a value of metadata. Each is kept in numbered parts under a prefix. */
final class LongValues {
    static final int MAX_VALUE_BYTES = 16 << 10;

    private LongValues() {
    }

    /** Replaces whatever is under the prefix. */
    static void put(Engine engine, String prefix, String text) throws IOException {
        engine.removeMetadata(prefix);
        byte[] bytes = text.getBytes(UTF_8);
        Batch batch = new Batch(engine).useReserve();
        for (int at = 0; at < bytes.length; at += MAX_VALUE_BYTES) {
            // The digits are padded, so that the order of the keys is that of the parts.
            String number = Long.toString(10_000_000_000L + at);
            batch.put(prefix + number, Arrays.copyOfRange(bytes, at, Math.min(bytes.length, at + MAX_VALUE_BYTES)));
        }
        batch.commitDetached();
    }

    static String get(Engine engine, String prefix) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        for (Entry entry : engine.metadata(prefix)) {
            ByteSequence part = entry.body();
            bytes.write(part.data, part.offset, part.length);
        }
        return bytes.toString(UTF_8);
    }
}
