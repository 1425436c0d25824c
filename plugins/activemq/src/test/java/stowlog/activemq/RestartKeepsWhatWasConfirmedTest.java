package stowlog.activemq;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertTrue;

import jakarta.jms.DeliveryMode;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.util.List;
import java.util.Set;
import org.apache.activemq.command.ActiveMQBytesMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.store.TopicMessageStore;
import org.apache.activemq.util.ByteSequence;
import org.junit.Rule;
import org.junit.Test;

/** Queues, local transactions and durable subscriptions, across a restart. */
public class RestartKeepsWhatWasConfirmedTest {
    @Rule
    public final Embedded broker = new Embedded();

    @Test
    public void onlyCommittedWorkCounts() throws Exception {
        broker.restart();
        Session session = broker.connection.createSession(true, Session.SESSION_TRANSACTED);
        Clients.send(session, Embedded.QUEUE, Clients.range(0, 4));
        session.commit();
        MessageConsumer consumer = session.createConsumer(Embedded.QUEUE);
        assertEquals(0, Clients.next(consumer).getIntProperty("n"));
        session.commit();
        assertEquals(1, Clients.next(consumer).getIntProperty("n"));
        Clients.send(session, Embedded.QUEUE, List.of(99));
        broker.session.createProducer(Embedded.QUEUE).send(Clients.numbered(98), DeliveryMode.NON_PERSISTENT, 4, 0);

        broker.restart();
        broker.expect(List.of(1, 2, 3));
        broker.restart();
        broker.expect(List.of());
    }

    @Test
    public void messagesKeepTheOrderOfTheirCommits() throws Exception {
        broker.restart();
        Session slow = broker.connection.createSession(true, Session.SESSION_TRANSACTED);
        Session quick = broker.connection.createSession(true, Session.SESSION_TRANSACTED);
        Clients.send(slow, Embedded.QUEUE, List.of(2));
        Clients.send(quick, Embedded.QUEUE, List.of(0));
        quick.commit();
        broker.send(Embedded.QUEUE, 1, 2);
        slow.commit();

        broker.restart();
        broker.expect(List.of(0, 1, 2));
    }

    @Test
    public void aTransactionMayTakeMostOfTheHeap() throws Exception {
        int count = (int) (Runtime.getRuntime().maxMemory() * 0.55 / 100_000);
        broker.restart();
        Session session = broker.connection.createSession(true, Session.SESSION_TRANSACTED);
        MessageProducer producer = session.createProducer(Embedded.QUEUE);
        for (int n = 0; n < count; n++) {
            ActiveMQBytesMessage message = new ActiveMQBytesMessage();
            message.setContent(new ByteSequence(new byte[100_000]));
            producer.send(message);
        }
        session.commit();

        broker.restart();
        assertEquals(count, broker.size(Embedded.QUEUE));
    }

    @Test
    public void eachPartOfACompositeHasItsOwnCopy() throws Exception {
        broker.restart();
        broker.send(new ActiveMQQueue("orders,audit"), 0, 3);
        broker.expect(Clients.range(0, 3));

        broker.restart();
        broker.expect(List.of());
        Clients.expect(broker.session, new ActiveMQQueue("audit"), Clients.range(0, 3));
    }

    @Test
    public void eachSubscriptionKeepsItsOwnBacklog() throws Exception {
        broker.restart();
        broker.subscribe("all", null).close();
        broker.subscribe("high", "n >= 5").close();
        broker.subscribe("gone", null).close();
        broker.send(Embedded.TOPIC, 0, 8);
        broker.expect("all", null, Clients.range(0, 8));
        broker.send(Embedded.TOPIC, 8, 10);
        broker.session.unsubscribe("gone");

        broker.restart();
        TopicMessageStore store = broker.service.getPersistenceAdapter().createTopicMessageStore(Embedded.TOPIC);
        assertEquals(5, store.getMessageCount("client", "high"));
        assertNull(store.lookupSubscription("client", "gone"));
        broker.expect("all", null, List.of(8, 9));
        broker.expect("high", "n >= 5", Clients.range(5, 10));
    }

    @Test
    public void anOfflineSubscriptionsMessagesExpire() throws Exception {
        broker.policy.setExpireMessagesPeriod(100);
        broker.restart();
        broker.subscribe("away", null).close();
        broker.session.createProducer(Embedded.TOPIC).send(Clients.numbered(0), DeliveryMode.PERSISTENT, 4, 200);
        broker.send(Embedded.TOPIC, 1, 2);
        Clients.expect(broker.session, Embedded.DEAD_LETTERS, List.of(0));

        broker.restart();
        broker.expect("away", null, List.of(1));
    }

    @Test
    public void theRedeliveredFlagIsKeptUntilTheAcknowledgement() throws Exception {
        broker.policy.setPersistJMSRedelivered(true);
        broker.restart();
        broker.send(Embedded.QUEUE, 0, 1);
        Session session = broker.connection.createSession(false, Session.CLIENT_ACKNOWLEDGE);
        assertFalse(Clients.next(session.createConsumer(Embedded.QUEUE)).getJMSRedelivered());

        broker.restart();
        assertTrue(Clients.next(broker.session.createConsumer(Embedded.QUEUE)).getJMSRedelivered());
        Clients.await("the counter to be dropped", () -> broker.engine().metadata("redelivered/").isEmpty());
    }

    @Test
    public void aDeletedQueueStaysDeleted() throws Exception {
        broker.restart();
        broker.send(Embedded.QUEUE, 0, 3);
        broker.service.removeDestination(Embedded.QUEUE);

        broker.restart();
        assertEquals(Set.of(), broker.service.getPersistenceAdapter().getDestinations());
        broker.expect(List.of());
    }
}
