package stowlog.activemq;

import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import jakarta.jms.XAConnection;
import jakarta.jms.XASession;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ScheduledMessage;
import org.apache.activemq.broker.region.Queue;
import org.apache.activemq.broker.region.policy.FilePendingQueueMessageStoragePolicy;
import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.TopicMessageStore;
import org.apache.activemq.util.BrokerSupport;

/**
 * A seeded random workload for one broker. Each step waits until the broker is done with it, and then logs what was
 * delivered and all the counts, so two correct stores give the same log.
 */
final class Scenario {
    private static final List<ActiveMQQueue> QUEUES = List.of(Embedded.QUEUE, new ActiveMQQueue("audit"));
    private static final ActiveMQQueue EXPIRING = new ActiveMQQueue("expiring");
    private static final ActiveMQTopic EXPIRING_TOPIC = new ActiveMQTopic("expiring");
    private static final List<String> SELECTORS = List.of("n >= 0", "n % 2 = 0", "n % 3 = 0");

    private final Embedded broker;
    private final Callable<PersistenceAdapter> stores;
    private final Random random;
    private final List<String> log = new ArrayList<>();
    /** The selector of each durable subscription. */
    private final Map<String, String> subscriptions = new TreeMap<>();
    private int nextNumber;

    /** One kind of step, which returns what it saw. */
    private interface Step {
        Object run() throws Exception;
    }

    Scenario(Embedded broker, Callable<PersistenceAdapter> stores, long seed) {
        this.broker = broker;
        this.stores = stores;
        random = new Random(seed);
        broker.policy.setExpireMessagesPeriod(0);
        broker.policy.setProducerFlowControl(false);
        for (ActiveMQDestination destination : List.of(EXPIRING, EXPIRING_TOPIC)) {
            PolicyEntry expiring = new PolicyEntry();
            expiring.setExpireMessagesPeriod(50);
            broker.policies.put(destination, expiring);
        }
    }

    List<String> run(int count) throws Exception {
        Map<String, Step> steps = new TreeMap<>(Map.of("send", this::send, "receive", this::receive,
            "transaction", this::transaction, "xa", this::xa, "purge", this::purge, "move", this::move,
            "subscribe", this::subscribe, "publish", this::publish, "read", this::read));
        List<String> common = new ArrayList<>(steps.keySet());
        steps.putAll(Map.of("restart", this::restart, "bridge", this::bridge, "expire", this::expire,
            "schedule", this::schedule));
        List<String> all = new ArrayList<>(steps.keySet());
        restart();
        for (int i = 0; i < count; i++) {
            String name = pick(random.nextBoolean() ? all : common);
            log.add(name + " " + steps.get(name).run() + " " + counts());
        }
        restart();
        for (ActiveMQQueue queue : QUEUES) {
            log.add(queue + " " + Clients.drain(broker.session.createConsumer(queue), (int) broker.size(queue)));
        }
        for (String name : subscriptions.keySet()) {
            log.add(name + " " + Clients.drain(broker.subscribe(name, subscriptions.get(name)), backlog(name)));
        }
        log.add(counts());
        broker.stop();
        return log;
    }

    private <T> T pick(List<T> choices) {
        return choices.get(random.nextInt(choices.size()));
    }

    private TopicMessageStore topic() throws Exception {
        return (TopicMessageStore) broker.service.getDestination(Embedded.TOPIC).getMessageStore();
    }

    private int backlog(String subscription) throws Exception {
        return topic().getMessageCount("client", subscription);
    }

    private String counts() throws Exception {
        Map<String, Object> counts = new TreeMap<>();
        for (ActiveMQQueue queue : List.of(QUEUES.get(0), QUEUES.get(1), EXPIRING, Embedded.DEAD_LETTERS)) {
            counts.put(queue.getPhysicalName(), broker.size(queue));
        }
        for (String name : subscriptions.keySet()) {
            counts.put(name, backlog(name));
        }
        counts.put("topic", topic().getMessageCount());
        counts.put("jobs", broker.scheduler().getAllJobs().size());
        return counts.toString();
    }

    private Object restart() throws Exception {
        broker.policy.setMemoryLimit(pick(List.of(200L << 10, 1L << 20, 64L << 20)));
        broker.policy.setMaxPageSize(pick(List.of(7, 200)));
        broker.policy.setPersistJMSRedelivered(random.nextInt(4) == 0);
        broker.policy.setPendingQueuePolicy(random.nextInt(4) == 0 ? new FilePendingQueueMessageStoragePolicy() : null);
        return reopen();
    }

    private Object reopen() throws Exception {
        broker.restart(stores.call(), "store", "jobs");
        ActiveMQConnection connection = (ActiveMQConnection) broker.connection;
        connection.setSendAcksAsync(false);
        connection.getPrefetchPolicy().setAll(1);
        return "";
    }

    private TextMessage message() throws JMSException {
        return Clients.padded(nextNumber++, pick(List.of(0, 100, 6000)));
    }

    private int send(Session session, Destination to, int count) throws JMSException {
        MessageProducer producer = session.createProducer(to);
        for (int i = 0; i < count; i++) {
            producer.send(message(), DeliveryMode.PERSISTENT, random.nextInt(10), 0);
        }
        producer.close();
        return count;
    }

    private static List<Integer> receive(MessageConsumer consumer, long count) throws JMSException {
        List<Integer> numbers = new ArrayList<>();
        while (numbers.size() < count) {
            numbers.add(Clients.next(consumer).getIntProperty("n"));
        }
        consumer.close();
        return numbers;
    }

    private List<Integer> receiveSome(Session session, ActiveMQQueue queue, int most) throws Exception {
        return receive(session.createConsumer(queue), Math.min(random.nextInt(most), broker.size(queue)));
    }

    private List<Integer> receiveAll(ActiveMQQueue queue) throws Exception {
        List<Integer> numbers = receive(broker.session.createConsumer(queue), broker.size(queue));
        Collections.sort(numbers);
        return numbers;
    }

    private Object send() throws Exception {
        return send(broker.session, pick(QUEUES), 1 + random.nextInt(120));
    }

    private Object receive() throws Exception {
        return receiveSome(broker.session, pick(QUEUES), 80);
    }

    private Object transaction() throws Exception {
        Session session = broker.connection.createSession(true, Session.SESSION_TRANSACTED);
        boolean commit = random.nextInt(3) > 0;
        List<Integer> received = commit ? receiveSome(session, pick(QUEUES), 6) : List.of();
        send(session, random.nextInt(3) == 0 ? Embedded.TOPIC : pick(QUEUES), random.nextInt(40));
        if (commit) {
            session.commit();
        }
        session.close();
        return received;
    }

    /**
     * Prepares acknowledgements and sends, and decides them before or after a restart. It uses a new queue each time,
     * because KahaDB's stored count stays too low once it has restarted with prepared acknowledgements.
     */
    private Object xa() throws Exception {
        ActiveMQQueue queue = new ActiveMQQueue("xa" + nextNumber);
        int received = random.nextInt(send(broker.session, queue, 1 + random.nextInt(8)) + 1);
        Xid xid = Clients.xid();
        XAConnection connection = Clients.xaFactory(Embedded.URL).createXAConnection();
        connection.start();
        XASession session = connection.createXASession();
        session.getXAResource().start(xid, XAResource.TMNOFLAGS);
        List<Object> seen = new ArrayList<>(receive(session.createConsumer(queue), received));
        send(session, queue, 1 + random.nextInt(8));
        session.getXAResource().end(xid, XAResource.TMSUCCESS);
        session.getXAResource().prepare(xid);
        connection.close();
        if (random.nextBoolean()) {
            // A file cursor reads the store only at the start, so it would miss the decision on either store.
            broker.policy.setPendingQueuePolicy(null);
            reopen();
            seen.add(broker.coordinator().recover(XAResource.TMSTARTRSCAN).length);
            seen.add(broker.size(queue));
        }
        if (random.nextBoolean()) {
            broker.coordinator().commit(xid, false);
        } else {
            broker.coordinator().rollback(xid);
        }
        seen.add(receiveAll(queue));
        seen.add(broker.size(queue));
        return seen;
    }

    private Object purge() throws Exception {
        if (random.nextInt(3) == 0) {
            broker.queue(pick(QUEUES)).purge();
        }
        return "";
    }

    private Object move() throws Exception {
        int from = random.nextInt(QUEUES.size());
        Queue queue = broker.queue(QUEUES.get(from));
        long count = Math.min(random.nextInt(20), broker.size(QUEUES.get(from)));
        for (int i = 0; i < count; i++) {
            queue.moveMatchingMessagesTo(BrokerSupport.getConnectionContext(broker.service.getBroker()), "",
                QUEUES.get(1 - from), 1);
        }
        return count;
    }

    private Object bridge() throws Exception {
        ActiveMQQueue queue = pick(QUEUES);
        List<TextMessage> messages = new ArrayList<>();
        for (int i = random.nextInt(10); i >= 0; i--) {
            messages.add(message());
        }
        broker.bridge(queue, messages);
        return messages.size();
    }

    private Object subscribe() throws Exception {
        String name = "reader" + random.nextInt(4);
        // KahaDB's counts of a topic stop working when its last subscription ends.
        if (subscriptions.size() > 1 && subscriptions.remove(name) != null) {
            broker.session.unsubscribe(name);
        } else if (subscriptions.putIfAbsent(name, pick(SELECTORS)) == null) {
            broker.subscribe(name, subscriptions.get(name)).close();
        }
        return subscriptions;
    }

    private Object publish() throws Exception {
        return send(broker.session, Embedded.TOPIC, 1 + random.nextInt(60));
    }

    private Object read() throws Exception {
        if (subscriptions.isEmpty()) {
            return subscribe();
        }
        String name = pick(new ArrayList<>(subscriptions.keySet()));
        return receive(broker.subscribe(name, subscriptions.get(name)), Math.min(random.nextInt(50), backlog(name)));
    }

    private Object expire() throws Exception {
        broker.session.createDurableSubscriber(EXPIRING_TOPIC, "away").close();
        int count = 1 + random.nextInt(5);
        for (int i = 0; i < count; i++) {
            broker.session.createProducer(pick(List.<Destination>of(EXPIRING, EXPIRING_TOPIC)))
                .send(message(), DeliveryMode.PERSISTENT, 4, 100);
        }
        Clients.await("expiry", () -> broker.size(Embedded.DEAD_LETTERS) >= count && broker.size(EXPIRING) == 0
            && broker.service.getDestination(EXPIRING_TOPIC).getMessageStore().isEmpty());
        return receiveAll(Embedded.DEAD_LETTERS);
    }

    private Object schedule() throws Exception {
        if (random.nextInt(4) == 0) {
            broker.scheduler().removeAllJobs();
        }
        broker.schedule(nextNumber++, Map.of(ScheduledMessage.AMQ_SCHEDULED_DELAY, TimeUnit.DAYS.toMillis(1)));
        int waiting = broker.scheduler().getAllJobs().size();
        int repeats = random.nextInt(3);
        long expected = broker.size(Embedded.QUEUE) + 1 + repeats;
        broker.schedule(nextNumber++,
            Map.of(ScheduledMessage.AMQ_SCHEDULED_PERIOD, 1L, ScheduledMessage.AMQ_SCHEDULED_REPEAT, repeats));
        Clients.await("the job's runs",
            () -> broker.size(Embedded.QUEUE) >= expected && broker.scheduler().getAllJobs().size() == waiting);
        return repeats;
    }
}
