package stowlog.activemq;

import static java.util.stream.Collectors.toList;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.TextMessage;
import java.io.File;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;
import org.springframework.jms.listener.DefaultMessageListenerContainer;
import org.springframework.jms.listener.SessionAwareMessageListener;

/** Numbers pass through every kind of client in turn, while the broker is killed again and again. */
public class KilledBrokerLosesNothingTest {
    private static final int KILLS = Integer.getInteger("kills", 5);

    @Rule
    public final TemporaryFolder folder = new TemporaryFolder(new File("."));

    @Test
    public void eachNumberArrivesOnce() throws Exception {
        ActiveMQTopic topic = new ActiveMQTopic("all");
        Map<String, String> selectors = Map.of("even", "n % 2 = 0", "odd", "n % 2 = 1");
        DefaultMessageListenerContainer spring = new DefaultMessageListenerContainer();
        try (BrokerProcess broker = new BrokerProcess("activemq.xml", folder.getRoot());
                Traffic traffic = new Traffic()) {
            String url = broker.start().url();
            for (String name : selectors.keySet()) {
                Traffic.Source source =
                    session -> session.createDurableSubscriber(topic, name, selectors.get(name), false);
                try (Connection connection = Clients.connect(url, name)) {
                    source.open(Clients.session(connection));
                }
                traffic.relay(url, name, source, new ActiveMQQueue(name), true);
            }
            traffic.relayWithXa(url, new ActiveMQQueue("xa"), topic);
            listen(spring, url, new ActiveMQQueue("spring"), new ActiveMQQueue("xa"));
            traffic.relay(url, null, session -> session.createConsumer(new ActiveMQQueue("transacted")),
                new ActiveMQQueue("spring"), false);
            traffic.produce(new ActiveMQQueue("transacted"), url);

            Random random = new Random(1);
            for (int kill = 0; kill < KILLS; kill++) {
                traffic.flow(700 + random.nextInt(300));
                broker.kill();
                broker.start();
            }
            traffic.flow(100);

            List<Integer> sent = traffic.finish();
            Traffic.expectOnce(url, new ActiveMQQueue("even"), sent.stream().filter(n -> n % 2 == 0).collect(toList()));
            Traffic.expectOnce(url, new ActiveMQQueue("odd"), sent.stream().filter(n -> n % 2 == 1).collect(toList()));
        } finally {
            spring.shutdown();
        }
    }

    private static void listen(DefaultMessageListenerContainer container, String url, Destination from,
            Destination to) {
        container.setConnectionFactory(Clients.factory(url));
        container.setDestination(from);
        container.setSessionTransacted(true);
        container.setConcurrentConsumers(2);
        container.setRecoveryInterval(200);
        SessionAwareMessageListener<TextMessage> listener =
            (message, session) -> Clients.send(session, to, List.of(message.getIntProperty("n")));
        container.setMessageListener(listener);
        container.afterPropertiesSet();
        container.start();
    }
}
