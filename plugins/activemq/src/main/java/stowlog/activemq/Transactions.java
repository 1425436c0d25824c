package stowlog.activemq;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.TransactionId;
import org.apache.activemq.command.XATransactionId;
import org.apache.activemq.store.TransactionRecoveryListener;
import org.apache.activemq.store.TransactionStore;

/**
 * Local and XA transactions. The broker asks for this before the adapter starts, so it outlives the store. A
 * transaction stays with the store that it began in, and its commit fails once that has been closed.
 */
final class Transactions implements TransactionStore {
    private final StowlogPersistenceAdapter adapter;
    private final Map<TransactionId, StoreTransaction> open = new ConcurrentHashMap<>();

    Transactions(StowlogPersistenceAdapter adapter) {
        this.adapter = adapter;
    }

    /** The transaction with this id, which is begun if need be. */
    StoreTransaction get(TransactionId id) throws IOException {
        StoreContext shared = adapter.context();
        return open.computeIfAbsent(id, key -> new StoreTransaction(shared, 0));
    }

    @Override
    public void prepare(TransactionId id) throws IOException {
        get(id).prepare(encode((XATransactionId) id));
    }

    @Override
    public void commit(TransactionId id, boolean wasPrepared, Runnable preCommit, Runnable postCommit)
            throws IOException {
        if (preCommit != null) {
            preCommit.run();
        }
        StoreTransaction transaction = find(id);
        if (wasPrepared && (transaction == null || !transaction.isPrepared())) {
            throw new IOException("transaction " + id + " is not prepared in the store");
        }
        if (transaction != null) {
            transaction.commit();
            open.remove(id);
        }
        if (postCommit != null) {
            postCommit.run();
        }
    }

    @Override
    public void rollback(TransactionId id) throws IOException {
        StoreTransaction transaction = id.isXATransaction() ? find(id) : open.get(id);
        if (transaction != null) {
            transaction.rollback();
            open.remove(id);
        }
    }

    /** Null if the transaction has nothing persistent. Only an open store can say so, and a closed one throws. */
    private StoreTransaction find(TransactionId id) throws IOException {
        StoreTransaction transaction = open.get(id);
        if (transaction == null) {
            adapter.context();
        }
        return transaction;
    }

    @Override
    public void recover(TransactionRecoveryListener listener) throws IOException {
        StoreContext shared = adapter.context();
        for (Entry inDoubt : Reader.all(shared.engine, Native.inDoubt(shared.engine.handle))) {
            recover(shared, inDoubt.locator.order, decode(inDoubt.bodyBuffer()), listener);
        }
    }

    private void recover(StoreContext shared, long prepared, XATransactionId xid, TransactionRecoveryListener listener)
            throws IOException {
        StoreTransaction transaction = new StoreTransaction(shared, prepared);
        // The broker uses these only to count, by destination, what the decision adds and gives back.
        List<Message> messages = new ArrayList<>();
        List<MessageAck> acks = new ArrayList<>();
        try (Reader intents = new Reader(shared.engine, Native.intents(prepared))) {
            for (Entry intent = intents.next(); intent != null; intent = intents.next()) {
                DestinationStore store = adapter.store(Names.destination(shared.engine, intent));
                if (intent.isAck()) {
                    transaction.ack(store.backlog(intent.bodyText()), intent.locator, StoreTransaction.RECOVERED);
                    MessageAck ack = new MessageAck();
                    ack.setDestination(store.getDestination());
                    ack.setTransactionId(xid);
                    acks.add(ack);
                } else {
                    Message message = shared.codec.decode(intent.body(), Message.class);
                    message.setDestination(store.getDestination());
                    // The bodies would take heap that the broker does not count.
                    message.setContent(null);
                    message.setMarshalledProperties(null);
                    transaction.recoverSend(store, message.getMessageId(), intent.body().length);
                    messages.add(message);
                }
            }
        }
        open.put(xid, transaction);
        listener.recover(xid, messages.toArray(Message[]::new), acks.toArray(MessageAck[]::new));
    }

    private static byte[] encode(XATransactionId xid) {
        byte[] global = xid.getGlobalTransactionId();
        byte[] branch = xid.getBranchQualifier();
        ByteBuffer bytes = ByteBuffer.allocate(2 * Integer.BYTES + global.length + branch.length);
        return bytes.putInt(xid.getFormatId()).putInt(global.length).put(global).put(branch).array();
    }

    private static XATransactionId decode(ByteBuffer bytes) {
        XATransactionId xid = new XATransactionId();
        xid.setFormatId(bytes.getInt());
        byte[] global = new byte[bytes.getInt()];
        byte[] branch = new byte[bytes.get(global).remaining()];
        bytes.get(branch);
        xid.setGlobalTransactionId(global);
        xid.setBranchQualifier(branch);
        return xid;
    }

    /** Removes the destination's messages that prepared transactions hold, which a purge of the store passes by. */
    void removeHeld(DestinationStore store) throws IOException {
        for (StoreTransaction transaction : open.values()) {
            transaction.removeHeld(store);
        }
    }

    /** The transactions that are open or in doubt, for JMX. */
    String describe() {
        return open.keySet().toString();
    }

    @Override
    public void start() {
    }

    @Override
    public void stop() {
    }
}
