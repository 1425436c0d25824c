package stowlog.activemq;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import javax.transaction.xa.Xid;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ScheduledMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.junit.Rule;
import org.junit.Test;

/** A store at its limit refuses producers. The broker stays up for consumers, and loses nothing of its own. */
public class FullDiskRefusesSendsTest {
    private static final ActiveMQQueue FILLER = new ActiveMQQueue("filler");

    @Rule
    public final Embedded broker = new Embedded();

    private void restart() throws Exception {
        StowlogPersistenceAdapter adapter = new StowlogPersistenceAdapter();
        adapter.setMaxDiskBytes(16 << 20);
        broker.restart(adapter, "stowlog", "none");
    }

    /** Sends until even a small message is refused, and returns the numbers that were confirmed. */
    private List<Integer> fill() throws JMSException {
        MessageProducer producer = broker.session.createProducer(FILLER);
        List<Integer> confirmed = new ArrayList<>();
        for (int padding : List.of(60_000, 1000)) {
            JMSException refusal = assertThrows(JMSException.class, () -> {
                while (confirmed.size() < 10_000) {
                    producer.send(Clients.padded(confirmed.size(), padding));
                    confirmed.add(confirmed.size());
                }
            });
            assertTrue(refusal.getMessage(), refusal.getMessage().contains("the disk is full"));
        }
        return confirmed;
    }

    @Test
    public void whatWasConfirmedIsDeliveredAndThenThereIsRoom() throws Exception {
        restart();
        Clients.expect(broker.session, FILLER, fill());
        broker.send(Embedded.QUEUE, 0, 3);
        broker.expect(Clients.range(0, 3));
    }

    @Test
    public void consumingGoesOnUnderPoliciesThatWrite() throws Exception {
        restart();
        List<Integer> confirmed = fill();
        broker.policy.setPersistJMSRedelivered(true);
        broker.policy.setPrioritizedMessages(true);
        restart();
        Clients.expect(broker.session, FILLER, confirmed);
    }

    /** Rolls back each message until the client gives it up as poison. */
    private void poison(int count) throws Exception {
        ((ActiveMQConnection) broker.connection).getRedeliveryPolicy().setMaximumRedeliveries(0);
        Session session = broker.connection.createSession(true, Session.SESSION_TRANSACTED);
        MessageConsumer consumer = session.createConsumer(Embedded.QUEUE);
        for (int i = 0; i < count; i++) {
            Clients.next(consumer);
            session.rollback();
        }
        session.close();
    }

    @Test
    public void everyPoisonedMessageIsKept() throws Exception {
        restart();
        broker.send(Embedded.QUEUE, 0, 20);
        fill();
        poison(20);

        restart();
        List<Integer> kept = new ArrayList<>();
        for (ActiveMQQueue queue : List.of(Embedded.QUEUE, Embedded.DEAD_LETTERS)) {
            kept.addAll(Clients.drain(broker.session.createConsumer(queue), (int) broker.size(queue)));
        }
        Collections.sort(kept);
        assertEquals(Clients.range(0, 20), kept);
    }

    private void poisonWhatDoesNotFit() throws Exception {
        restart();
        broker.session.createProducer(Embedded.QUEUE).send(Clients.padded(0, 3 << 20));
        broker.send(Embedded.QUEUE, 1, 2);
        fill();
        poison(1);
        broker.expect(List.of(1));
        assertEquals(0, broker.size(Embedded.DEAD_LETTERS));
    }

    @Test
    public void aDeadLetterThatDoesNotFitFollowsWhenThereIsRoom() throws Exception {
        poisonWhatDoesNotFit();
        broker.queue(FILLER).purge();
        Message dead = Clients.next(broker.session.createConsumer(Embedded.DEAD_LETTERS));
        assertEquals(0, dead.getIntProperty("n"));
        assertTrue(dead.getStringProperty("dlqDeliveryFailureCause").contains("RedeliveryPolicy"));
        Clients.await("its removal", () -> broker.queue(Embedded.QUEUE).getMessageStore().isEmpty());
    }

    @Test
    public void aDeadLetterThatDoesNotFitIsBackInItsQueueAfterARestart() throws Exception {
        poisonWhatDoesNotFit();
        restart();
        broker.expect(List.of(0));
    }

    @Test
    public void jobsWaitForRoom() throws Exception {
        restart();
        broker.scheduler().stopDispatching();
        for (int n = 0; n < 100; n++) {
            broker.schedule(n, Map.of(ScheduledMessage.AMQ_SCHEDULED_DELAY, 1L, "padding", "x".repeat(50_000)));
        }
        fill();
        broker.scheduler().startDispatching();
        // Any that the broker could lose are lost in this time.
        Thread.sleep(1500);
        assertTrue("the disk was not full", broker.size(Embedded.QUEUE) < 100);
        broker.queue(FILLER).purge();
        Clients.await("the jobs", () -> broker.scheduler().getAllJobs().isEmpty());
        assertEquals(100, broker.size(Embedded.QUEUE));
        broker.expect(Clients.range(0, 100));
    }

    @Test
    public void aPreparedTransactionCommits() throws Exception {
        restart();
        broker.send(Embedded.QUEUE, 0, 10);
        Xid recovered = broker.prepareMove(5, Embedded.QUEUE);
        restart();
        Xid live = broker.prepareMove(5, Embedded.QUEUE);
        fill();
        broker.coordinator().commit(recovered, false);
        broker.coordinator().commit(live, false);
        List<Integer> found = Clients.drain(broker.session.createConsumer(Embedded.QUEUE), 10);
        Collections.sort(found);
        assertEquals(Clients.range(0, 10), found);
    }

    @Test
    public void aRefusedSendDoesNotMakeTheBrokerDeleteWhatIsInFlight() throws Exception {
        restart();
        broker.send(Embedded.QUEUE, 0, 10);
        Xid xid = broker.prepareMove(2, FILLER);
        restart();
        Session unacknowledged = broker.connection.createSession(false, Session.CLIENT_ACKNOWLEDGE);
        MessageConsumer consumer = unacknowledged.createConsumer(Embedded.QUEUE);
        TreeSet<Integer> seen = new TreeSet<>();
        while (seen.size() < 8) {
            seen.add(Clients.next(consumer).getIntProperty("n"));
        }
        fill();
        // After a failed send, a decision makes the broker page the queue again from its start.
        assertThrows(JMSException.class,
            () -> broker.session.createProducer(Embedded.QUEUE).send(Clients.padded(10, 1 << 20)));
        broker.coordinator().rollback(xid);
        while (seen.size() < 10) {
            seen.add(Clients.next(consumer).getIntProperty("n"));
        }

        restart();
        assertEquals(10, broker.size(Embedded.QUEUE));
    }
}
