package stowlog.activemq;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import java.util.List;
import java.util.Set;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.store.MessageStore;
import org.junit.Rule;
import org.junit.Test;

/** A topic has each message that any of its subscriptions has, whatever their selectors and names. */
public class TopicsKeepOneCopyTest {
    @Rule
    public final Embedded broker = new Embedded();

    private void fillFourSubscriptions() throws Exception {
        broker.restart();
        for (int rest = 0; rest < 4; rest++) {
            broker.subscribe("rest" + rest, "n % 5 = " + rest).close();
        }
        broker.send(Embedded.TOPIC, 0, 10);
    }

    @Test
    public void theStatisticsCountEachMessageOnce() throws Exception {
        fillFourSubscriptions();
        broker.subscribe("all", null).close();
        broker.send(Embedded.TOPIC, 10, 15);
        broker.restart();
        MessageStore topic = broker.service.getDestination(Embedded.TOPIC).getMessageStore();
        assertEquals(13, topic.getMessageCount());
        long size = topic.getMessageSize();
        broker.session.unsubscribe("rest0");
        assertEquals(11, topic.getMessageCount());
        assertTrue(topic.getMessageSize() < size && topic.getMessageSize() > size / 2);
    }

    @Test
    public void aRetroactiveSubscriptionStartsWithTheOthersMessages() throws Exception {
        fillFourSubscriptions();
        broker.session.createDurableSubscriber(new ActiveMQTopic("news?consumer.retroactive=true"), "late").close();
        broker.expect("rest0", "n % 5 = 0", List.of(0, 5));
        broker.send(Embedded.TOPIC, 10, 11);

        broker.restart();
        broker.expect("late", null, List.of(0, 1, 2, 3, 5, 6, 7, 8, 10));
    }

    @Test
    public void namesAndSelectorsMayBeLong() throws Exception {
        ActiveMQTopic topic = new ActiveMQTopic("é".repeat(10_000));
        String name = "s".repeat(600);
        String selector = "n > 0 OR region = '" + "x".repeat(30_000) + "'";
        broker.restart();
        broker.session.createDurableSubscriber(topic, name, selector, false).close();
        broker.send(topic, 0, 3);

        broker.restart();
        assertEquals(Set.of(topic), broker.service.getPersistenceAdapter().getDestinations());
        assertEquals(List.of(1, 2),
            Clients.drain(broker.session.createDurableSubscriber(topic, name, selector, false), 2));
        broker.session.unsubscribe(name);
        broker.service.removeDestination(topic);
        for (String prefix : List.of("name/", "subscription/", "ids/")) {
            assertEquals(prefix, List.of(), broker.engine().metadata(prefix));
        }
    }
}
