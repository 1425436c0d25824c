package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import org.apache.activemq.openwire.OpenWireFormat;
import org.apache.activemq.util.ByteSequence;
import org.apache.activemq.util.DataByteArrayInputStream;

/** Encodes messages and subscriptions in the version of OpenWire that the store was created with. */
final class Codec {
    private static final String VERSION_KEY = "openwire-version";
    private static final int MAX_RETAINED_BYTES = 16 << 10;

    final int version;
    private final ThreadLocal<OpenWireFormat> formats;

    /** {@code newVersion} counts only if the store is new. */
    Codec(Engine engine, int newVersion) throws IOException {
        byte[] stored = engine.value(VERSION_KEY);
        version = stored == null ? newVersion : Integer.parseInt(new String(stored, UTF_8));
        if (stored == null && !engine.readOnly) {
            new Batch(engine).put(VERSION_KEY, Integer.toString(version).getBytes(UTF_8)).commit().await();
        }
        formats = ThreadLocal.withInitial(() -> new OpenWireFormat(version));
    }

    ByteSequence encode(Object command) throws IOException {
        ByteSequence bytes = formats.get().marshal(command);
        // A format keeps its last output, and the broker has a thread for each connection.
        if (bytes.length > MAX_RETAINED_BYTES) {
            formats.remove();
        }
        return bytes;
    }

    <T> T decode(ByteSequence bytes, Class<T> type) throws IOException {
        Object command = formats.get().unmarshal(new DataByteArrayInputStream(bytes));
        if (type.isInstance(command)) {
            return type.cast(command);
        }
        throw new IOException("the store holds something that is not an ActiveMQ " + type.getSimpleName());
    }
}
