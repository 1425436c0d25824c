package stowlog.activemq;

import static java.util.stream.Collectors.toList;
import static org.junit.Assert.assertEquals;

import jakarta.jms.Connection;
import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.management.CountStatisticImpl;
import org.junit.Rule;
import org.junit.Test;

/** Backlogs that are larger than the broker's memory for them, so that it pages through the store. */
public class PagingKeepsOrderTest {
    @Rule
    public final Embedded broker = new Embedded();

    private void sendWithPriorities(Destination destination, int count) throws JMSException {
        MessageProducer producer = broker.session.createProducer(destination);
        for (int n = 0; n < count; n++) {
            producer.send(Clients.numbered(n), DeliveryMode.PERSISTENT, n % 10, 0);
        }
    }

    @Test
    public void allTenPrioritiesAreKept() throws Exception {
        broker.policy.setPrioritizedMessages(true);
        broker.restart();
        broker.subscribe("reader", null).close();
        sendWithPriorities(new ActiveMQQueue("orders,topic://news"), 1000);

        broker.restart();
        List<Integer> expected = Clients.range(0, 1000).stream().sorted(Comparator.comparing(n -> -(n % 10)))
            .collect(toList());
        broker.expect(expected);
        broker.expect("reader", null, expected);
    }

    @Test
    public void prioritiesAreIgnoredUnlessThePolicyAsks() throws Exception {
        broker.restart();
        sendWithPriorities(Embedded.QUEUE, 500);
        broker.restart();
        broker.expect(Clients.range(0, 500));
    }

    @Test
    public void racingProducersOverflowTheCacheWithoutLossOrRepeats() throws Exception {
        int each = 1500;
        broker.policy.setMemoryLimit(64 << 10);
        broker.policy.setProducerFlowControl(false);
        broker.restart();
        List<String> modes = List.of("", "&jms.useAsyncSend=true", "transacted", "transacted");
        ExecutorService threads = Executors.newCachedThreadPool();
        List<Future<?>> producers = new ArrayList<>();
        for (String mode : modes) {
            int first = producers.size() * each;
            producers.add(threads.submit(() -> produce(mode, first, first + each)));
        }
        List<Integer> found = Clients.drain(broker.session.createConsumer(Embedded.QUEUE), modes.size() * each);
        for (int i = 0; i < modes.size(); i++) {
            int producer = i;
            producers.get(i).get();
            assertEquals(Clients.range(i * each, (i + 1) * each),
                found.stream().filter(n -> n / each == producer).collect(toList()));
        }
        threads.shutdown();
        // A newer broker counts a message that it gets from the store twice, and an older one dead-letters it.
        CountStatisticImpl repeats = (CountStatisticImpl) broker.queue(Embedded.QUEUE).getDestinationStatistics()
            .getStatistic("duplicateFromStore");
        assertEquals(0, repeats == null ? broker.size(Embedded.DEAD_LETTERS) : repeats.getCount());
    }

    private static Object produce(String mode, int from, int to) throws JMSException {
        boolean transacted = mode.equals("transacted");
        Connection connection = Clients.connect(Embedded.URL + (transacted ? "" : mode), null);
        try {
            Session session = connection.createSession(transacted, Session.AUTO_ACKNOWLEDGE);
            MessageProducer producer = session.createProducer(Embedded.QUEUE);
            for (int n = from; n < to; n++) {
                producer.send(Clients.numbered(n));
                if (transacted && n % 5 == 4) {
                    session.commit();
                }
            }
        } finally {
            connection.close();
        }
        return null;
    }
}
