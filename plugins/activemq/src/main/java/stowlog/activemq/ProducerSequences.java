package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.ProducerId;

/**
 * The last sequence id that each recent producer has stored, and the broker's own. They are written in the batch of
 * the add, so that after a restart the broker can tell a failover client's resend from a new message.
 *
 * <p>The keys are a fixed set of slots, and a new producer takes the least recently used.
 */
final class ProducerSequences {
    static final String PREFIX = "producer/";
    static final int MAX_PRODUCERS = 4096;

    private final Map<String, Slot> slots = new LinkedHashMap<>(16, 0.75f, true);
    private int slotsMade;
    private long brokerSequence;

    private static final class Slot {
        private final String key;
        private long stored;

        Slot(String key, long stored) {
            this.key = key;
            this.stored = stored;
        }
    }

    ProducerSequences(List<Entry> entries) {
        entries.sort(Comparator.comparingLong(entry -> entry.bodyBuffer().getLong()));
        for (Entry entry : entries) {
            ByteBuffer value = entry.bodyBuffer();
            brokerSequence = value.getLong();
            Slot slot = new Slot(entry.label, value.getLong());
            slots.put(UTF_8.decode(value).toString(), slot);
            slotsMade = Math.max(slotsMade, Integer.parseInt(entry.label.substring(PREFIX.length())) + 1);
        }
    }

    /** Adds to the batch the sequence ids of a message that it stores. */
    synchronized void write(Batch batch, MessageId id) {
        String producer = key(id.getProducerId());
        Slot slot = slots.get(producer);
        if (slot == null) {
            slot = new Slot(freeKey(), -1);
            slots.put(producer, slot);
        }
        brokerSequence = Math.max(brokerSequence, id.getBrokerSequenceId());
        byte[] name = producer.getBytes(UTF_8);
        ByteBuffer value = ByteBuffer.allocate(2 * Long.BYTES + name.length);
        value.putLong(brokerSequence).putLong(Math.max(slot.stored, id.getProducerSequenceId())).put(name);
        batch.put(slot.key, value.array());
    }

    private static String key(ProducerId producer) {
        return Names.fit(producer.toString());
    }

    private String freeKey() {
        if (slotsMade < MAX_PRODUCERS) {
            return PREFIX + slotsMade++;
        }
        return slots.remove(slots.keySet().iterator().next()).key;
    }

    /** Notes that the store has taken the batch. A send that was refused must not count as stored. */
    synchronized void stored(MessageId id) {
        Slot slot = slots.get(key(id.getProducerId()));
        if (slot != null) {
            slot.stored = Math.max(slot.stored, id.getProducerSequenceId());
        }
    }

    /** The producer's last sequence id, or -1. */
    synchronized long last(ProducerId producer) {
        Slot slot = slots.get(key(producer));
        return slot == null ? -1 : slot.stored;
    }

    synchronized long lastOfBroker() {
        return brokerSequence;
    }
}
