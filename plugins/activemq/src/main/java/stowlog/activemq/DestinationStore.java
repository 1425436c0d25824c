package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.util.Collection;
import java.util.UUID;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.locks.ReentrantLock;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.store.AbstractMessageStore;
import org.apache.activemq.store.IndexListener;
import org.apache.activemq.store.ListenableFuture;
import org.apache.activemq.store.MessageRecoveryListener;
import org.apache.activemq.store.MessageStoreStatistics;
import org.apache.activemq.util.ByteSequence;

/**
 * What the stores of queues and topics share: adding messages, finding them again, and acknowledging them.
 *
 * <p>There is no index of message ids. A message's place in stowlog travels in its {@link MessageId}.
 */
abstract class DestinationStore extends AbstractMessageStore {
    /** What the broker takes, in place of an order number, to mean that the store had the message already. */
    private static final long DUPLICATE = -1;

    final Engine engine;
    final long handle;
    /** Held from sequencing an add until the index listener has it, so that both have the same order. */
    final ReentrantLock ordering = new ReentrantLock();

    private final Transactions transactions;
    private final RecentAdds recent = new RecentAdds();
    /** The adds that the broker has yet to put to its cursor, oldest first. Paging must not overtake them. */
    private final ConcurrentLinkedQueue<Locator> unannounced = new ConcurrentLinkedQueue<>();
    private volatile boolean deleted;

    /** The entry locator. It names its store, since a copy that is sent elsewhere inherits it. */
    private record Place(DestinationStore store, Locator locator) {
    }

    DestinationStore(Engine engine, Transactions transactions, ActiveMQDestination destination) throws IOException {
        super(destination);
        this.engine = engine;
        this.transactions = transactions;
        handle = engine.watch(
            () -> Native.destination(engine.handle, destination.getPhysicalName(), destination.isTopic()));
    }

    abstract Collection<Backlog> backlogs();

    /** The backlog of the stowlog cursor with this name. */
    abstract Backlog backlog(String name);

    static int priority(Message message) {
        return Math.max(0, Math.min(Backlog.PRIORITIES - 1, message.getPriority()));
    }

    @Override
    public void start() throws Exception {
        if (engine.readOnly) {
            return;
        }
        if (prioritizedMessages != wasPrioritized()) {
            String key = prioritizedKey();
            Batch batch = new Batch(engine);
            (prioritizedMessages ? batch.put(key, new byte[0]) : batch.remove(key)).commit().detach();
        }
        // A message that a prepared transaction holds looks as if it had gone.
        if (backlogs().stream().allMatch(backlog -> Engine.unchecked(backlog::depth).held() == 0)) {
            engine.redeliveries.sweep(this);
        }
    }

    /** The broker's last setting, which a copy back to KahaDB must know. Here priorities are always kept. */
    boolean wasPrioritized() throws IOException {
        return !engine.metadata(prioritizedKey()).isEmpty();
    }

    private String prioritizedKey() {
        return "prioritized/" + UUID.nameUUIDFromBytes(destination.getQualifiedName().getBytes(UTF_8));
    }

    /** As with KahaDB, it waits for the disk only if the producer waits for the broker. */
    @Override
    public void addMessage(ConnectionContext context, Message message) throws IOException {
        add(context, message, false);
    }

    /** With {@code callBack}, an add that its producer does not wait for completes from the store's callback. */
    ListenableFuture<Object> add(ConnectionContext context, Message message, boolean callBack) throws IOException {
        ByteSequence body = engine.encode(message);
        if (message.isInTransaction()) {
            transactions.work(message.getTransactionId()).send(this, context, message, body);
            return FUTURE;
        }
        MessageId id = message.getMessageId();
        Batch batch = new Batch(engine);
        // The mark goes first, because a step that follows a large message makes a large transaction.
        engine.marks.write(batch, id);
        batch.send(handle, body, priority(message), 0);
        Batch.Write write = null;
        ordering.lock();
        try {
            Locator first = recent.get(id);
            if (first != null && load(first) != null) {
                id.setEntryLocator(new Place(this, first));
            } else {
                write = batch.commit();
                sequenced(context, message, write.id(0));
            }
        } finally {
            ordering.unlock();
        }
        if (write == null) {
            engine.run(() -> Native.flush(engine.handle));
            id.setFutureOrSequenceLong(DUPLICATE);
            return FUTURE;
        }
        // A producer that waits does so here. A lone one then writes on its own thread, with no hop.
        ListenableFuture<Object> future = FUTURE;
        if (callBack && !message.isResponseRequired()) {
            future = write.future();
        } else {
            write.finish(message.isResponseRequired());
        }
        id.setFutureOrSequenceLong(write.id(0).order());
        return future;
    }

    /**
     * Records where a message is, under {@link #ordering}. The broker dispatches it, and any that follow, only once
     * its id has been given the order number too.
     */
    void sequenced(ConnectionContext context, Message message, Locator locator) {
        MessageId id = message.getMessageId();
        id.setEntryLocator(new Place(this, locator));
        engine.marks.stored(id);
        recent.put(id, locator);
        if (indexListener != null) {
            unannounced.add(locator);
            indexListener.onAdd(new IndexListener.MessageContext(context, message, () -> unannounced.remove(locator)));
        }
    }

    long firstUnannounced() {
        ordering.lock();
        try {
            Locator first = unannounced.peek();
            return first == null ? Long.MAX_VALUE : first.order();
        } finally {
            ordering.unlock();
        }
    }

    void acknowledge(Backlog backlog, MessageId id, MessageAck ack) throws IOException {
        Locator at = locate(id);
        if (at == null) {
            return;
        }
        if (destination.isQueue()) {
            recent.remove(id, at);
        }
        if (ack != null && ack.isInTransaction()) {
            transactions.work(ack.getTransactionId()).ack(this, backlog, at, backlog.pass());
            return;
        }
        backlog.ack(at, ack != null && ack.isResponseRequired() && !ack.isUnmatchedAck());
        engine.redeliveries.dropIfGone(this, at);
    }

    /** Where the message is, or null. An id that the broker has rebuilt from text or a file may need a scan. */
    Locator locate(MessageId id) throws IOException {
        if (id.getEntryLocator() instanceof Place place && place.store == this) {
            return place.locator;
        }
        Locator known = recent.get(id);
        if (known != null) {
            return known;
        }
        try (MergedReader reader = new MergedReader(backlogs(), 0, prioritizedMessages)) {
            for (Entry entry = reader.next(); entry != null; entry = reader.next()) {
                if (engine.decode(entry.body(), Message.class).getMessageId().equals(id)) {
                    return entry.locator();
                }
            }
        }
        return null;
    }

    Message decode(Locator locator, ByteSequence body) throws IOException {
        Message message = engine.decode(body, Message.class);
        message.getMessageId().setEntryLocator(new Place(this, locator));
        message.getMessageId().setFutureOrSequenceLong(locator.order());
        engine.redeliveries.restore(locator, message);
        return message;
    }

    /** The message, if any backlog still has it. */
    Message load(Locator locator) throws IOException {
        for (Backlog backlog : backlogs()) {
            Message message = backlog.load(locator);
            if (message != null) {
                return message;
            }
        }
        return null;
    }

    @Override
    public Message getMessage(MessageId id) throws IOException {
        Locator locator = locate(id);
        return locator == null ? null : load(locator);
    }

    /** The broker changes nothing but the redelivery counter. */
    @Override
    public void updateMessage(Message message) throws IOException {
        Locator locator = locate(message.getMessageId());
        if (locator != null) {
            engine.redeliveries.write(this, locator, message.getRedeliveryCounter());
        }
    }

    @Override
    public void recover(MessageRecoveryListener listener) throws Exception {
        recover(backlogs(), listener);
    }

    void recover(Collection<Backlog> backlogs, MessageRecoveryListener listener) throws Exception {
        try (MergedReader reader = new MergedReader(backlogs, 0, prioritizedMessages)) {
            for (Entry entry = reader.next(); entry != null && listener.hasSpace(); entry = reader.next()) {
                listener.recoverMessage(decode(entry.locator(), entry.body()));
            }
        }
    }

    @Override
    public void removeAllMessages(ConnectionContext context) throws IOException {
        for (Backlog backlog : backlogs()) {
            engine.run(() -> Native.purge(backlog.cursor));
        }
        engine.redeliveries.sweep(this);
    }

    void delete() throws IOException {
        ordering.lock();
        try {
            engine.run(() -> Native.delete(handle));
            deleted = true;
        } finally {
            ordering.unlock();
        }
        engine.redeliveries.sweep(this);
        new Batch(engine).remove(prioritizedKey()).commit().detach();
        backlogs().forEach(Backlog::end);
        Native.release(handle);
    }

    boolean isDeleted() {
        return deleted;
    }

    /** For a topic, these are the figures of the subscription that is furthest behind. */
    @Override
    public MessageStoreStatistics getMessageStoreStatistics() {
        long messages = 0;
        long bytes = 0;
        for (Backlog backlog : backlogs()) {
            Backlog.Depth depth = Engine.unchecked(backlog::depth);
            messages = Math.max(messages, depth.messages() - depth.held());
            bytes = Math.max(bytes, depth.bytes());
        }
        messageStoreStatistics.getMessageCount().setCount(messages);
        messageStoreStatistics.getMessageSize().setTotalSize(bytes);
        return messageStoreStatistics;
    }

    /** The broker asks only to learn whether a topic's store has {@code recoverExpired}, as KahaDB's does. */
    @Override
    public StoreType getType() {
        return StoreType.KAHADB;
    }
}
