package stowlog.activemq;

import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.activemq.command.MessageId;

/** Where a destination's newest messages are, so that one that is added again is recognised. */
final class RecentAdds {
    private static final int MAX_MESSAGES = 1024;

    private final Map<Key, Locator> locators = new LinkedHashMap<>();

    /** An id's own hash is an XOR of small counters, so those of producers that keep pace with each other collide. */
    private record Key(MessageId id) {
        @Override
        public int hashCode() {
            return id.hashCode() + Long.hashCode(id.getProducerSequenceId() * 0x9E3779B97F4A7C15L);
        }

        @Override
        public boolean equals(Object other) {
            return other instanceof Key key && id.equals(key.id);
        }
    }

    synchronized void put(MessageId id, Locator locator) {
        locators.put(new Key(id), locator);
        if (locators.size() > MAX_MESSAGES) {
            locators.remove(locators.keySet().iterator().next());
        }
    }

    synchronized Locator get(MessageId id) {
        return locators.get(new Key(id));
    }

    synchronized void remove(MessageId id, Locator locator) {
        locators.remove(new Key(id), locator);
    }
}
