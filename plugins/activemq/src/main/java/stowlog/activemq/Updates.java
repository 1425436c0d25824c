package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.Message;
import org.apache.activemq.util.ByteSequence;

/**
 * Changes to stored messages. A message keeps its place in its destination, and the change is applied as it is read.
 *
 * <p>The policy {@code persistJMSRedelivered} changes only the redelivery counter, which is kept as a small value of
 * metadata. After any other change, the whole new message is kept in a queue of replacements.
 */
final class Updates {
    private static final String COUNTER_PREFIX = "redelivered/";
    private static final String REPLACEMENT_QUEUE = "updates,messages";

    private final Engine engine;
    private final Codec codec;
    /** By the qualified name of the destination. */
    private final Map<String, OfDestination> destinations = new ConcurrentHashMap<>();
    private volatile long queue;

    /** Where the new form of a message is, and by how many bytes it is larger than the original. */
    private static final class Replacement {
        private final Locator locator;
        private final int growth;

        Replacement(Locator locator, int growth) {
            this.locator = locator;
            this.growth = growth;
        }
    }

    Updates(Engine engine, Codec codec) throws IOException {
        this.engine = engine;
        this.codec = codec;
        for (Entry entry : engine.metadata(COUNTER_PREFIX)) {
            ByteBuffer value = entry.bodyBuffer();
            Locator locator = Locator.read(value);
            int count = value.getInt();
            of(UTF_8.decode(value).toString()).counters.put(locator, count);
        }
        if (engine.hasQueue(REPLACEMENT_QUEUE)) {
            queue = engine.queue(REPLACEMENT_QUEUE);
            try (Reader reader = engine.browse(queue, 0, false)) {
                for (Entry entry = reader.next(); entry != null; entry = reader.next()) {
                    ByteBuffer record = entry.bodyBuffer();
                    int growth = record.getInt();
                    OfDestination owner = of(new String(take(record, record.getInt()), UTF_8));
                    owner.unresolved.put(entry.locator, growth);
                }
            }
        }
    }

    private static byte[] take(ByteBuffer from, int length) {
        byte[] bytes = new byte[length];
        from.get(bytes);
        return bytes;
    }

    OfDestination of(ActiveMQDestination destination) {
        return of(Names.fit(destination.getQualifiedName(), LongValues.MAX_VALUE_BYTES / 2));
    }

    private OfDestination of(String name) {
        return destinations.computeIfAbsent(name, OfDestination::new);
    }

    /** A record is the growth, the length of the destination's name, the name, and the message. */
    private Message loadReplacement(Locator locator) throws IOException {
        byte[] record = engine.get(queue, locator);
        if (record == null) {
            return null;
        }
        int start = 2 * Integer.BYTES + ByteBuffer.wrap(record).getInt(Integer.BYTES);
        return codec.decode(new ByteSequence(record, start, record.length - start), Message.class);
    }

    /** The changes to one destination's messages, by the locators of the originals. */
    final class OfDestination {
        private final String name;
        private final Map<Locator, Integer> counters = new ConcurrentHashMap<>();
        private final Map<Locator, Replacement> replacements = new ConcurrentHashMap<>();
        /** The growth of each replacement that was found at the start, until the destination opens. */
        private final Map<Locator, Integer> unresolved = new HashMap<>();

        private OfDestination(String name) {
            this.name = name;
        }

        /** Matches the stored replacements to their originals, and drops the changes of messages that have gone. */
        synchronized void open(DestinationStore store) throws IOException {
            for (Map.Entry<Locator, Integer> found : unresolved.entrySet()) {
                Locator original = store.locate(loadReplacement(found.getKey()).getMessageId());
                if (original != null) {
                    replacements.put(original, new Replacement(found.getKey(), found.getValue()));
                } else if (!engine.readOnly) {
                    engine.ack(queue, found.getKey(), false);
                }
            }
            unresolved.clear();
            if (!engine.readOnly) {
                dropAllGone(store);
            }
        }

        /** The message as it was last updated. */
        Message apply(Locator locator, Message stored) throws IOException {
            Replacement replacement = replacements.get(locator);
            Message replaced = replacement == null ? null : loadReplacement(replacement.locator);
            Message message = replaced == null ? stored : replaced;
            Integer counter = counters.get(locator);
            if (counter != null) {
                message.setRedeliveryCounter(counter);
            }
            return message;
        }

        /** Makes a change durable. {@code current} is the message as it is read now. */
        void update(Locator locator, Message current, Message updated) throws IOException {
            // Dispatch also stamps the time on the message, and stamps it again at each delivery.
            Message comparable = updated.copy();
            comparable.setRedeliveryCounter(current.getRedeliveryCounter());
            comparable.setBrokerOutTime(current.getBrokerOutTime());
            comparable.setRecievedByDFBridge(false);
            ByteSequence before = codec.encode(current);
            ByteSequence after = codec.encode(comparable);
            if (!Arrays.equals(before.data, before.offset, before.offset + before.length,
                    after.data, after.offset, after.offset + after.length)) {
                replace(locator, after, after.length - before.length);
            }
            byte[] suffix = name.getBytes(UTF_8);
            ByteBuffer value = locator.write(ByteBuffer.allocate(Locator.BYTES + Integer.BYTES + suffix.length));
            value.putInt(updated.getRedeliveryCounter()).put(suffix);
            counters.put(locator, updated.getRedeliveryCounter());
            // Delivery goes on without the stored counter, since consuming is what frees a full disk.
            engine.tryWrite(() -> new Batch(engine).useReserve().put(COUNTER_PREFIX + locator.order, value.array())
                .commit().await());
        }

        private synchronized void replace(Locator locator, ByteSequence body, int moreGrowth) throws IOException {
            if (queue == 0) {
                queue = engine.queue(REPLACEMENT_QUEUE);
            }
            Replacement old = replacements.get(locator);
            int growth = moreGrowth + (old == null ? 0 : old.growth);
            byte[] owner = name.getBytes(UTF_8);
            ByteBuffer record = ByteBuffer.allocate(2 * Integer.BYTES + owner.length + body.length);
            record.putInt(growth).putInt(owner.length).put(owner).put(body.data, body.offset, body.length);
            Batch batch = new Batch(engine).useReserve();
            if (old != null) {
                batch.ack(queue, old.locator);
            }
            Write write = batch.send(queue, new ByteSequence(record.array()), 0, 0).commit();
            replacements.put(locator, new Replacement(write.id(0), growth));
            write.await();
        }

        /** The bytes that replacements add to the messages of a cursor, or of a whole topic. */
        long growth(long cursorOrTopic) throws IOException {
            long bytes = 0;
            for (Map.Entry<Locator, Replacement> replaced : replacements.entrySet()) {
                bytes += engine.contains(cursorOrTopic, replaced.getKey()) ? replaced.getValue().growth : 0;
            }
            return bytes;
        }

        /** Drops the changes to a message, if it has any and it has gone. */
        void dropIfGone(DestinationStore store, Locator locator) throws IOException {
            if ((counters.containsKey(locator) || replacements.containsKey(locator)) && !store.contains(locator)) {
                Replacement replacement = replacements.remove(locator);
                if (replacement != null) {
                    engine.ack(queue, replacement.locator, false);
                }
                counters.remove(locator);
                new Batch(engine).remove(COUNTER_PREFIX + locator.order).commitDetached();
            }
        }

        /** Drops the changes that a purge, or a crash just after an acknowledgement, has left behind. */
        void dropAllGone(DestinationStore store) throws IOException {
            for (Locator locator : counters.keySet()) {
                dropIfGone(store, locator);
            }
            for (Locator locator : replacements.keySet()) {
                dropIfGone(store, locator);
            }
        }

        /** Forgets a destination that has been deleted. */
        void delete(DestinationStore store) throws IOException {
            dropAllGone(store);
            destinations.remove(name);
        }
    }
}
