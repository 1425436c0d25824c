package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import org.apache.activemq.util.ByteSequence;

/** One item that a {@link Reader} yields. {@link Native} says what the parts mean for each kind of reader. */
final class Entry {
    private static final byte TOPIC = 1;
    private static final byte ACK = 2;

    final Locator locator;
    final byte tag;
    final String label;
    private final ByteBuffer body;

    /** Takes the next entry from a page. The body shares the page's array. */
    Entry(ByteBuffer page) {
        locator = Locator.read(page);
        tag = page.get();
        label = text(part(page));
        body = part(page);
    }

    private static ByteBuffer part(ByteBuffer page) {
        int length = page.getInt();
        ByteBuffer part = ByteBuffer.wrap(page.array(), page.position(), length);
        page.position(page.position() + length);
        return part;
    }

    private static String text(ByteBuffer bytes) {
        return bytes.hasRemaining() ? new String(bytes.array(), bytes.position(), bytes.remaining(), UTF_8) : "";
    }

    ByteSequence body() {
        return new ByteSequence(body.array(), body.position(), body.remaining());
    }

    String bodyText() {
        return text(body);
    }

    ByteBuffer bodyBuffer() {
        return body.duplicate();
    }

    boolean isAck() {
        return (tag & ACK) != 0;
    }

    boolean isTopic() {
        return (tag & TOPIC) != 0;
    }
}
