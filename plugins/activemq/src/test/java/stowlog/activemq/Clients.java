package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.toList;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQXAConnectionFactory;
import org.apache.activemq.command.ActiveMQTextMessage;
import org.apache.activemq.command.XATransactionId;

/** What the tests do with plain JMS 1.1. Messages are texts, and numbered ones have their number in {@code n} too. */
final class Clients {
    static final long TIMEOUT_MILLIS = Long.getLong("timeout", 120_000);

    private Clients() {
    }

    static void await(String what, Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(TIMEOUT_MILLIS);
        while (!condition.call()) {
            assertTrue("gave up waiting for: " + what, System.nanoTime() < deadline);
            Thread.sleep(20);
        }
    }

    /** A factory that never gives a message up as poison. */
    static ActiveMQXAConnectionFactory xaFactory(String url) {
        return withoutPoison(new ActiveMQXAConnectionFactory(url));
    }

    static ActiveMQConnectionFactory factory(String url) {
        return withoutPoison(new ActiveMQConnectionFactory(url));
    }

    private static <T extends ActiveMQConnectionFactory> T withoutPoison(T factory) {
        factory.setWatchTopicAdvisories(false);
        factory.getRedeliveryPolicy().setMaximumRedeliveries(-1);
        factory.getRedeliveryPolicy().setInitialRedeliveryDelay(0);
        return factory;
    }

    static Connection connect(String url, String clientId) throws JMSException {
        ActiveMQConnectionFactory factory = factory(url);
        factory.setClientID(clientId);
        Connection connection = factory.createConnection();
        connection.start();
        return connection;
    }

    static Session session(Connection connection) throws JMSException {
        return connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
    }

    static TextMessage numbered(int number) throws JMSException {
        TextMessage message = new ActiveMQTextMessage();
        message.setText(Integer.toString(number));
        message.setIntProperty("n", number);
        return message;
    }

    static TextMessage padded(int number, int bytes) throws JMSException {
        TextMessage message = numbered(number);
        message.setStringProperty("padding", "x".repeat(bytes));
        return message;
    }

    static List<Integer> range(int from, int to) {
        return IntStream.range(from, to).boxed().collect(toList());
    }

    static void send(Session session, Destination destination, List<Integer> numbers) throws JMSException {
        MessageProducer producer = session.createProducer(destination);
        for (int number : numbers) {
            producer.send(numbered(number));
        }
        producer.close();
    }

    /** The next message, which is expected to come. */
    static Message next(MessageConsumer consumer) throws JMSException {
        return Objects.requireNonNull(consumer.receive(TIMEOUT_MILLIS), "a message is missing");
    }

    /** Receives the {@code count} messages that are expected, and then any that follow promptly. */
    static List<Integer> drain(MessageConsumer consumer, int count) throws JMSException {
        List<Integer> numbers = new ArrayList<>();
        Message message = consumer.receive(count > 0 ? TIMEOUT_MILLIS : 200);
        while (message != null) {
            numbers.add(Integer.valueOf(((TextMessage) message).getText()));
            message = consumer.receive(numbers.size() < count ? TIMEOUT_MILLIS : 200);
        }
        consumer.close();
        return numbers;
    }

    /** Asserts that the queue holds just these numbers, in this order, and empties it. */
    static void expect(Session session, Destination queue, List<Integer> numbers) throws JMSException {
        assertEquals(numbers, drain(session.createConsumer(queue), numbers.size()));
    }

    static XATransactionId xid() {
        XATransactionId xid = new XATransactionId();
        xid.setFormatId(1);
        xid.setGlobalTransactionId(UUID.randomUUID().toString().getBytes(UTF_8));
        xid.setBranchQualifier(new byte[] {1});
        return xid;
    }
}
