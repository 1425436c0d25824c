package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.activemq.command.Message;

/**
 * The redelivery counters that the policy {@code persistJMSRedelivered} asks for. Each is a small record beside its
 * message, which is not written again. Only messages that have been dispatched and not acknowledged have one.
 */
final class Redeliveries {
    private static final String PREFIX = "redelivered/";

    private final Engine engine;
    private final Map<Locator, Counter> counters = new ConcurrentHashMap<>();

    private record Counter(String destination, int count) {
    }

    Redeliveries(Engine engine) throws IOException {
        this.engine = engine;
        for (Entry entry : engine.metadata(PREFIX)) {
            ByteBuffer value = entry.bodyBuffer();
            Locator locator = new Locator(value.getLong(), value.getLong(), value.getLong());
            int count = value.getInt();
            counters.put(locator, new Counter(UTF_8.decode(value).toString(), count));
        }
    }

    void write(DestinationStore store, Locator locator, int count) throws IOException {
        String destination = store.getDestination().getQualifiedName();
        byte[] name = destination.getBytes(UTF_8);
        ByteBuffer value = ByteBuffer.allocate(3 * Long.BYTES + Integer.BYTES + name.length);
        value.putLong(locator.order()).putLong(locator.lane()).putLong(locator.sequence()).putInt(count).put(name);
        counters.put(locator, new Counter(destination, count));
        new Batch(engine).put(PREFIX + locator.order(), value.array()).commit().await();
    }

    void restore(Locator locator, Message message) {
        Counter counter = counters.get(locator);
        if (counter != null) {
            message.setRedeliveryCounter(counter.count);
        }
    }

    /** Drops the counter of a message, if it has one and the message has gone. */
    void dropIfGone(DestinationStore store, Locator locator) throws IOException {
        if (counters.containsKey(locator) && store.load(locator) == null) {
            counters.remove(locator);
            new Batch(engine).remove(PREFIX + locator.order()).commit().detach();
        }
    }

    /** Drops the counters that a purge, or a crash just after an acknowledgement, has left behind. */
    void sweep(DestinationStore store) throws IOException {
        String destination = store.getDestination().getQualifiedName();
        for (Map.Entry<Locator, Counter> counter : counters.entrySet()) {
            if (counter.getValue().destination.equals(destination)) {
                dropIfGone(store, counter.getKey());
            }
        }
    }
}
