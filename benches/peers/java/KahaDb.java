import java.util.ArrayList;
import java.util.List;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.command.ActiveMQBytesMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.ProducerId;
import org.apache.activemq.store.MessageRecoveryListener;
import org.apache.activemq.store.MessageStore;
import org.apache.activemq.util.ByteSequence;

/** KahaDB alone, called as the broker calls it, with a queue for each writer. */
final class KahaDb implements Load.Store {
    private record Stream(MessageStore store, ProducerId producer, ConnectionContext context) { }

    private final BrokerService broker;
    private final List<Stream> streams = new ArrayList<>();

    private KahaDb(Load load) throws Exception {
        broker = ActiveMq.broker(load.directory());
        broker.start();
        for (int writer = 0; writer < load.writers(); writer++) {
            var store = broker.getPersistenceAdapter().createQueueMessageStore(new ActiveMQQueue("queue" + writer));
            store.start();
            streams.add(new Stream(store, new ProducerId("ID:bench-1:1:" + writer), new ConnectionContext()));
        }
    }

    public static void main(String[] arguments) throws Exception {
        Load.serve(KahaDb::new);
    }

    @Override
    public void append(int writer, long sequence, byte[] body, boolean sync) throws Exception {
        Stream stream = streams.get(writer);
        var message = new ActiveMQBytesMessage();
        message.setMessageId(new MessageId(stream.producer(), sequence));
        message.setDestination(stream.store().getDestination());
        message.setPersistent(true);
        message.setResponseRequired(sync);
        message.setContent(new ByteSequence(body));
        stream.store().addMessage(stream.context(), message);
    }

    @Override
    public void consume(int writer, long first, int count) throws Exception {
        Stream stream = streams.get(writer);
        var page = new Page(new ArrayList<>());
        stream.store().recoverNextMessages(count, page);
        if (page.messages().size() != count) {
            throw new IllegalStateException(page.messages().size() + " of " + count + " messages came back");
        }
        for (Message message : page.messages()) {
            stream.store().removeMessage(stream.context(), new MessageAck(message, MessageAck.STANDARD_ACK_TYPE, 1));
        }
    }

    @Override
    public void close() throws Exception {
        broker.stop();
    }

    private record Page(List<Message> messages) implements MessageRecoveryListener {
        @Override
        public boolean recoverMessage(Message message) {
            return messages.add(message);
        }

        @Override
        public boolean recoverMessageReference(MessageId id) {
            return false;
        }

        @Override
        public boolean hasSpace() {
            return true;
        }

        @Override
        public boolean isDuplicate(MessageId id) {
            return false;
        }
    }
}
