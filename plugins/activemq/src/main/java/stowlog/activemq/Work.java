package stowlog.activemq;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.ProducerId;
import org.apache.activemq.util.ByteSequence;

/** The sends and acknowledgements of one JMS transaction. Nothing is written until it is prepared or committed. */
final class Work {
    /** The pass of an acknowledgement that was made before the broker started. */
    static final int RECOVERED = -1;

    private final Engine engine;
    private final List<Send> sends = new ArrayList<>();
    private final List<Ack> acks = new ArrayList<>();
    /** The handle of the stowlog transaction, or zero until it is prepared. */
    private long prepared;

    /** Only a store is known of a send that was made before the broker started. */
    private record Send(DestinationStore store, ConnectionContext context, Message message, ByteSequence body) {
    }

    private record Ack(DestinationStore store, Backlog backlog, Locator locator, int pass) {
    }

    Work(Engine engine, long prepared) {
        this.engine = engine;
        this.prepared = prepared;
    }

    synchronized void send(DestinationStore store, ConnectionContext context, Message message, ByteSequence body) {
        sends.add(new Send(store, context, message, body));
    }

    synchronized void ack(DestinationStore store, Backlog backlog, Locator locator, int pass) {
        acks.add(new Ack(store, backlog, locator, pass));
    }

    synchronized void prepare(byte[] xid) throws IOException {
        prepared = addSteps(new Batch(engine)).prepare(xid);
        sends.replaceAll(send -> new Send(send.store, send.context, send.message, null));
        // Were the marks part of the transaction, a late commit would put old ones over new.
        addMarks(new Batch(engine)).commit().detach();
    }

    private Batch addMarks(Batch batch) {
        Map<ProducerId, MessageId> lasts = new HashMap<>();
        for (Send send : sends) {
            lasts.put(send.message.getMessageId().getProducerId(), send.message.getMessageId());
        }
        lasts.values().forEach(id -> engine.marks.write(batch, id));
        return batch;
    }

    private Batch addSteps(Batch batch) {
        sends.removeIf(send -> send.store.isDeleted());
        acks.forEach(ack -> batch.ack(ack.backlog.cursor, ack.locator));
        sends.forEach(send -> batch.send(send.store.handle, send.body, DestinationStore.priority(send.message), 0));
        return batch;
    }

    synchronized void commit() throws IOException {
        // Locks are taken in one order, so that two transactions cannot wait for each other.
        List<DestinationStore> targets = sends.stream().map(Send::store).distinct()
            .sorted(Comparator.comparingLong(store -> store.handle)).toList();
        Batch.Write write;
        List<Locator> ids;
        targets.forEach(store -> store.ordering.lock());
        try {
            sends.removeIf(send -> send.store.isDeleted());
            write = prepared == 0 ? addSteps(addMarks(new Batch(engine))).commit()
                : Batch.decide(engine, prepared, true, sends.size());
            ids = identify(write);
            for (int i = 0; i < sends.size(); i++) {
                announce(sends.get(i), ids.get(i));
            }
        } finally {
            targets.forEach(store -> store.ordering.unlock());
        }
        write.await();
        for (int i = 0; i < sends.size(); i++) {
            if (sends.get(i).message != null) {
                sends.get(i).message.getMessageId().setFutureOrSequenceLong(ids.get(i).order());
            }
        }
        for (Ack ack : acks) {
            engine.redeliveries.dropIfGone(ack.store, ack.locator);
        }
    }

    private static void announce(Send send, Locator locator) {
        if (send.message != null) {
            send.store.sequenced(send.context, send.message, locator);
        } else if (send.store instanceof QueueStore queue) {
            queue.backlog("").expect(locator);
        }
    }

    /** The id of each send. Those that a huge commit does not report are the next in their locked destinations. */
    private List<Locator> identify(Batch.Write write) throws IOException {
        List<Locator> ids = new ArrayList<>(sends.size());
        while (ids.size() < sends.size() && write.id(ids.size()) != null) {
            ids.add(write.id(ids.size()));
        }
        Locator last = ids.isEmpty() ? null : ids.get(ids.size() - 1);
        Map<DestinationStore, MergedReader> readers = new HashMap<>();
        try {
            for (Send send : sends.subList(ids.size(), sends.size())) {
                if (last != null && !readers.containsKey(send.store)) {
                    readers.put(send.store, new MergedReader(send.store.backlogs(), last.order() + 1, false));
                }
                Entry entry = last == null ? null : readers.get(send.store).next();
                if (entry == null && !send.store.backlogs().isEmpty()) {
                    write.detach();
                    IOException full = new IOException("the disk filled while a committed transaction was entering"
                        + " its destinations; make room and restart the broker, and the rest will follow");
                    engine.report(full);
                    throw full;
                }
                // A topic without subscriptions keeps nothing.
                ids.add(entry == null ? new Locator(0, 0, 0) : entry.locator());
            }
        } finally {
            readers.values().forEach(MergedReader::close);
        }
        return ids;
    }

    synchronized void rollback() throws IOException {
        if (prepared == 0) {
            return;
        }
        for (Ack ack : acks) {
            // The broker redelivers from memory, unless it has since restarted or the subscriber has reconnected.
            if (ack.pass == RECOVERED || ack.store instanceof TopicStore && ack.pass != ack.backlog.pass()) {
                ack.backlog.expect(ack.locator);
            }
        }
        Batch.decide(engine, prepared, false, 0).await();
    }

    synchronized boolean isPrepared() {
        return prepared != 0;
    }
}
