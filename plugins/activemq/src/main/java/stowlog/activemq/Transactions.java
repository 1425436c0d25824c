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

/** Local and XA transactions. The broker asks for this before the adapter starts, so it outlives each opening. */
final class Transactions implements TransactionStore {
    private final StowlogPersistenceAdapter adapter;
    private final Map<TransactionId, Work> open = new ConcurrentHashMap<>();

    Transactions(StowlogPersistenceAdapter adapter) {
        this.adapter = adapter;
    }

    Work work(TransactionId id) throws IOException {
        Engine engine = adapter.engine();
        return open.computeIfAbsent(id, key -> new Work(engine, 0));
    }

    @Override
    public void prepare(TransactionId id) throws IOException {
        work(id).prepare(encode((XATransactionId) id));
    }

    @Override
    public void commit(TransactionId id, boolean wasPrepared, Runnable preCommit, Runnable postCommit)
            throws IOException {
        if (preCommit != null) {
            preCommit.run();
        }
        Work work = open.get(id);
        if (wasPrepared && (work == null || !work.isPrepared())) {
            throw new IOException("transaction " + id + " is not prepared in the store");
        }
        if (work != null) {
            work.commit();
            open.remove(id);
        }
        if (postCommit != null) {
            postCommit.run();
        }
    }

    @Override
    public void rollback(TransactionId id) throws IOException {
        Work work = open.get(id);
        if (work != null) {
            work.rollback();
            open.remove(id);
        }
    }

    @Override
    public void recover(TransactionRecoveryListener listener) throws IOException {
        Engine engine = adapter.engine();
        for (Entry inDoubt : Reader.all(engine, Native.inDoubt(engine.handle))) {
            long prepared = inDoubt.locator().order();
            Work work = new Work(engine, prepared);
            XATransactionId xid = decode(inDoubt.bodyBuffer());
            List<Message> messages = new ArrayList<>();
            List<MessageAck> acks = new ArrayList<>();
            for (Entry intent : Reader.all(engine, Native.intents(prepared))) {
                DestinationStore store = adapter.store(intent.destination());
                // The broker uses these to count, by destination, what the decision adds and gives back.
                if (intent.isAck()) {
                    work.ack(store, store.backlog(intent.bodyText()), intent.locator(), Work.RECOVERED);
                    MessageAck ack = new MessageAck();
                    ack.setDestination(store.getDestination());
                    ack.setTransactionId(xid);
                    acks.add(ack);
                } else {
                    work.send(store, null, null, null);
                    Message message = engine.decode(intent.body(), Message.class);
                    message.setDestination(store.getDestination());
                    messages.add(message);
                }
            }
            open.put(xid, work);
            listener.recover(xid, messages.toArray(Message[]::new), acks.toArray(MessageAck[]::new));
        }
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

    /** The transactions that are open or in doubt, for JMX. */
    String describe() {
        return open.keySet().toString();
    }

    /** Forgets the transactions of a store that is closing. Those that are prepared are recovered from it. */
    void clear() {
        open.clear();
    }

    @Override
    public void start() {
    }

    @Override
    public void stop() {
    }
}
