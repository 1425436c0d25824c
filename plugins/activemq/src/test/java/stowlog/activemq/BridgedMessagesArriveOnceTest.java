package stowlog.activemq;

import static org.junit.Assert.assertEquals;

import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import java.util.List;
import org.apache.activemq.broker.region.policy.FilePendingQueueMessageStoragePolicy;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.ProducerId;
import org.apache.activemq.util.BrokerSupport;
import org.junit.Rule;
import org.junit.Test;

/** Messages that another broker has stored first, and that it may send again. */
public class BridgedMessagesArriveOnceTest {
    @Rule
    public final Embedded broker = new Embedded();

    @Test
    public void aMessageFromKahaDbDoesNotMoveThePaging() throws Exception {
        broker.policy.setMemoryLimit(1 << 20);
        broker.policy.setProducerFlowControl(false);
        broker.restart();
        broker.bridge(Embedded.QUEUE, List.of(Clients.numbered(0)));
        MessageProducer producer = broker.session.createProducer(Embedded.QUEUE);
        for (int n = 1; n < 150; n++) {
            producer.send(Clients.padded(n, 10_000));
        }
        MessageConsumer consumer = broker.session.createConsumer(Embedded.QUEUE);
        for (int n = 0; n < 20; n++) {
            assertEquals(n, Clients.next(consumer).getIntProperty("n"));
        }
        // The acknowledgements make room, and the broker pages until it is back at its 70% high-water mark.
        Clients.await("paging", () -> broker.size(Embedded.QUEUE) == 130
            && broker.queue(Embedded.QUEUE).getMemoryUsage().getPercentUsage() >= 65);

        broker.restart();
        assertEquals(130, broker.size(Embedded.QUEUE));
        broker.expect(Clients.range(20, 150));
    }

    /** Sends as a bridge does: with the ids that the messages had, here each from a producer of its own. */
    private void forward(int from, int to) throws Exception {
        for (int n = from; n < to; n++) {
            Message message = (Message) Clients.numbered(n);
            message.setMessageId(new MessageId(new ProducerId("ID:far-1-1-1:1:1:" + n), 1));
            message.setProducerId(message.getMessageId().getProducerId());
            message.setPersistent(true);
            BrokerSupport.resendNoCopy(BrokerSupport.getConnectionContext(broker.service.getBroker()), message,
                Embedded.QUEUE);
        }
    }

    @Test
    public void aResendAfterARestartIsDropped() throws Exception {
        broker.restart();
        forward(0, 100);
        broker.restart();
        forward(0, 110);
        assertEquals(110, broker.size(Embedded.QUEUE));
        broker.expect(Clients.range(0, 110));
        Clients.await("the acknowledgements", () -> broker.size(Embedded.QUEUE) == 0);

        broker.restart();
        assertEquals(0, broker.size(Embedded.QUEUE));
    }

    @Test
    public void messagesThatAFileCursorHasRebuiltAreAcknowledged() throws Exception {
        broker.policy.setMemoryLimit(64 << 10);
        broker.policy.setPendingQueuePolicy(new FilePendingQueueMessageStoragePolicy());
        broker.restart();
        forward(0, 400);
        broker.restart();
        broker.expect(Clients.range(0, 400));

        broker.restart();
        assertEquals(0, broker.size(Embedded.QUEUE));
    }
}
