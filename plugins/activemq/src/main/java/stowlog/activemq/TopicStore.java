package stowlog.activemq;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.SubscriptionInfo;
import org.apache.activemq.store.MessageRecoveryListener;
import org.apache.activemq.store.MessageStoreSubscriptionStatistics;
import org.apache.activemq.store.TopicMessageStore;
import org.apache.activemq.util.ByteSequence;
import org.apache.activemq.util.SubscriptionKey;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The messages of one topic: a single copy of each, and a stowlog cursor for each durable subscription. */
final class TopicStore extends DestinationStore implements TopicMessageStore {
    private static final Logger LOG = LoggerFactory.getLogger(TopicStore.class);

    private final Map<String, Subscription> subscriptions = new ConcurrentHashMap<>();

    private record Subscription(SubscriptionInfo info, Backlog backlog) {
    }

    TopicStore(Engine engine, Transactions transactions, ActiveMQDestination topic) throws IOException {
        super(engine, transactions, topic);
        for (Entry entry : Reader.all(engine, Native.subscriptions(handle))) {
            ByteSequence info = new ByteSequence(Base64.getDecoder().decode(entry.bodyText()));
            open(engine.decode(info, SubscriptionInfo.class), entry.bodyText());
        }
    }

    /** Either part may hold a colon, so the length says where they meet. */
    private static String name(String clientId, String subscriptionName) {
        return clientId.length() + ":" + clientId + ":" + subscriptionName;
    }

    private void open(SubscriptionInfo info, String note) throws IOException {
        String name = name(info.getClientId(), info.getSubscriptionName());
        long cursor = engine.watch(() -> Native.subscribe(handle, name, note));
        subscriptions.put(name, new Subscription(info, new Backlog(this, cursor)));
    }

    @Override
    Collection<Backlog> backlogs() {
        return subscriptions.values().stream().map(Subscription::backlog).toList();
    }

    @Override
    Backlog backlog(String name) {
        Subscription subscription = subscriptions.get(name);
        return subscription == null ? null : subscription.backlog;
    }

    @Override
    public synchronized void addSubscription(SubscriptionInfo info, boolean retroactive) throws IOException {
        if (lookupSubscription(info.getClientId(), info.getSubscriptionName()) != null) {
            return;
        }
        if (retroactive && getMessageCount() > 0) {
            LOG.warn("The retroactive subscription {} starts with the next message of {}, not with the backlog",
                info.getSubscriptionName(), destination);
        }
        ByteSequence encoded = engine.encode(info);
        encoded.compact();
        open(info, Base64.getEncoder().encodeToString(encoded.data));
    }

    @Override
    public synchronized void deleteSubscription(String clientId, String subscriptionName) throws IOException {
        String name = name(clientId, subscriptionName);
        Backlog backlog = backlog(name);
        if (backlog != null) {
            engine.run(() -> Native.unsubscribe(backlog.cursor));
            subscriptions.remove(name);
            backlog.end();
        }
    }

    @Override
    public SubscriptionInfo lookupSubscription(String clientId, String subscriptionName) {
        Subscription subscription = subscriptions.get(name(clientId, subscriptionName));
        return subscription == null ? null : subscription.info;
    }

    @Override
    public SubscriptionInfo[] getAllSubscriptions() {
        return subscriptions.values().stream().map(Subscription::info).toArray(SubscriptionInfo[]::new);
    }

    @Override
    public void acknowledge(ConnectionContext context, String clientId, String subscriptionName, MessageId id,
            MessageAck ack) throws IOException {
        Backlog backlog = backlog(name(clientId, subscriptionName));
        if (backlog != null) {
            acknowledge(backlog, id, ack);
        }
    }

    @Override
    public void removeMessage(ConnectionContext context, MessageAck ack) throws IOException {
        for (Backlog backlog : backlogs()) {
            acknowledge(backlog, ack.getLastMessageId(), ack);
        }
    }

    @Override
    public void recoverSubscription(String clientId, String subscriptionName, MessageRecoveryListener listener)
            throws Exception {
        recover(Stream.ofNullable(backlog(name(clientId, subscriptionName))).toList(), listener);
    }

    @Override
    public void recoverNextMessages(String clientId, String subscriptionName, int maxReturned,
            MessageRecoveryListener listener) throws Exception {
        Backlog backlog = backlog(name(clientId, subscriptionName));
        AtomicInteger taken = new AtomicInteger();
        if (backlog != null) {
            // A message that the selector turns down does not count towards the page.
            backlog.page(maxReturned,
                message -> taken.addAndGet(listener.recoverMessage(message) ? 1 : 0) < maxReturned
                    && listener.hasSpace());
        }
    }

    @Override
    public Map<SubscriptionKey, List<Message>> recoverExpired(Set<SubscriptionKey> keys, int maxBrowse,
            MessageRecoveryListener listener) throws Exception {
        Map<SubscriptionKey, List<Message>> expired = new HashMap<>();
        // Subscriptions share one copy of an expired message, and one that has not expired is decoded only once.
        Map<Locator, Optional<Message>> seen = new HashMap<>();
        for (SubscriptionKey key : keys) {
            Backlog backlog = backlog(name(key.getClientId(), key.getSubscriptionName()));
            try (MergedReader reader = new MergedReader(Stream.ofNullable(backlog).toList(), 0, false)) {
                Entry entry = reader.next();
                for (int read = 0; entry != null && read < maxBrowse && listener.hasSpace(); read++) {
                    if (!seen.containsKey(entry.locator())) {
                        Message message = decode(entry.locator(), entry.body());
                        boolean isExpired = message.isExpired();
                        seen.put(entry.locator(), Optional.ofNullable(isExpired ? message : null));
                        if (isExpired) {
                            listener.recoverMessage(message);
                        }
                    }
                    seen.get(entry.locator())
                        .ifPresent(message -> expired.computeIfAbsent(key, k -> new ArrayList<>()).add(message));
                    entry = reader.next();
                }
            }
        }
        return expired;
    }

    @Override
    public void resetBatching(String clientId, String subscriptionName) {
        Optional.ofNullable(backlog(name(clientId, subscriptionName))).ifPresent(Backlog::rewind);
    }

    /** It counts what prepared transactions hold, since the broker does not count again after a rollback. */
    @Override
    public int getMessageCount(String clientId, String subscriptionName) throws IOException {
        return (int) Math.min(Integer.MAX_VALUE, depth(clientId, subscriptionName).messages());
    }

    @Override
    public long getMessageSize(String clientId, String subscriptionName) throws IOException {
        return depth(clientId, subscriptionName).bytes();
    }

    private Backlog.Depth depth(String clientId, String subscriptionName) throws IOException {
        Backlog backlog = backlog(name(clientId, subscriptionName));
        return backlog == null ? new Backlog.Depth(0, 0, 0) : backlog.depth();
    }

    @Override
    public MessageStoreSubscriptionStatistics getMessageStoreSubStatistics() {
        MessageStoreSubscriptionStatistics statistics = new MessageStoreSubscriptionStatistics(true);
        for (Subscription subscription : subscriptions.values()) {
            String key = new SubscriptionKey(subscription.info).toString();
            Backlog.Depth depth = Engine.unchecked(subscription.backlog::depth);
            statistics.getMessageCount(key).add(depth.messages());
            statistics.getMessageSize(key).addSize(depth.bytes());
        }
        return statistics;
    }

    @Override
    public void recoverNextMessages(int maxReturned, MessageRecoveryListener listener) {
        throw new UnsupportedOperationException("a topic is paged through one of its subscriptions");
    }

    @Override
    public void resetBatching() {
        backlogs().forEach(Backlog::rewind);
    }
}
