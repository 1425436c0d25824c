package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.util.ByteSequence;

/** One item that a {@link Reader} yields. {@link Native} says what the parts mean for each kind of reader. */
record Entry(Locator locator, byte tag, String label, ByteSequence body) {
    private static final byte TOPIC = 1;
    private static final byte ACK = 2;

    /** Takes the next entry from a page. The body shares the page's array. */
    static Entry parse(ByteBuffer page) {
        Locator locator = new Locator(page.getLong(), page.getLong(), page.getLong());
        return new Entry(locator, page.get(), text(part(page)), part(page));
    }

    private static ByteSequence part(ByteBuffer page) {
        int length = page.getInt();
        ByteSequence part = new ByteSequence(page.array(), page.position(), length);
        page.position(page.position() + length);
        return part;
    }

    private static String text(ByteSequence bytes) {
        return bytes.length == 0 ? "" : new String(bytes.data, bytes.offset, bytes.length, UTF_8);
    }

    String bodyText() {
        return text(body);
    }

    ByteBuffer bodyBuffer() {
        return ByteBuffer.wrap(body.data, body.offset, body.length);
    }

    boolean isAck() {
        return (tag & ACK) != 0;
    }

    ActiveMQDestination destination() {
        return (tag & TOPIC) == 0 ? new ActiveMQQueue(label) : new ActiveMQTopic(label);
    }
}
