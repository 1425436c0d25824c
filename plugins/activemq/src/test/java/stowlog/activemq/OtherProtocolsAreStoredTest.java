package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;

import java.util.List;
import org.apache.qpid.protonj2.client.Client;
import org.apache.qpid.protonj2.client.Connection;
import org.apache.qpid.protonj2.client.Message;
import org.apache.qpid.protonj2.client.Receiver;
import org.apache.qpid.protonj2.client.Sender;
import org.fusesource.mqtt.client.BlockingConnection;
import org.fusesource.mqtt.client.MQTT;
import org.fusesource.mqtt.client.QoS;
import org.fusesource.mqtt.client.Topic;
import org.junit.Rule;
import org.junit.Test;

/** AMQP and MQTT clients, with a restart of the broker between sending and receiving. */
public class OtherProtocolsAreStoredTest {
    private static final long TIMEOUT = Clients.TIMEOUT_MILLIS;
    private static final List<String> TEXTS = List.of("one", "two", "three");

    @Rule
    public final Embedded broker = new Embedded();

    @Test(timeout = 240_000)
    public void aDurableAmqpMessageIsKeptUntilItIsAccepted() throws Exception {
        broker.listen = "amqp://127.0.0.1:0";
        broker.restart();
        try (Client client = Client.create()) {
            try (Connection connection = client.connect("127.0.0.1", broker.port())) {
                Sender sender = connection.openSender("orders");
                for (String text : TEXTS) {
                    sender.send(Message.create(text).durable(true).property("word", text)).awaitAccepted();
                }
            }
            broker.restart();
            try (Connection connection = client.connect("127.0.0.1", broker.port())) {
                Receiver receiver = connection.openReceiver("orders");
                for (String text : TEXTS) {
                    Message<String> message = receiver.receive().message();
                    assertEquals(List.of(text, text), List.of(message.body(), message.property("word")));
                }
            }
        }
        broker.restart();
        assertEquals(0, broker.service.getPersistenceAdapter().createQueueMessageStore(Embedded.QUEUE)
            .getMessageCount());
    }

    @Test(timeout = 240_000)
    public void anMqttSessionGetsWhatWasPublishedWhileItWasAway() throws Exception {
        broker.listen = "mqtt://127.0.0.1:0";
        broker.restart();
        BlockingConnection subscriber = mqtt("subscriber");
        subscriber.subscribe(new Topic[] {new Topic("rooms/+", QoS.AT_LEAST_ONCE)});
        subscriber.disconnect();
        BlockingConnection publisher = mqtt("publisher");
        for (String text : TEXTS) {
            publisher.publish("rooms/hall", text.getBytes(UTF_8), QoS.AT_LEAST_ONCE, false);
        }
        publisher.disconnect();

        broker.restart();
        subscriber = mqtt("subscriber");
        for (String text : TEXTS) {
            org.fusesource.mqtt.client.Message message = subscriber.receive();
            assertEquals("rooms/hall " + text, message.getTopic() + " " + new String(message.getPayload(), UTF_8));
            message.ack();
        }
        assertNull(subscriber.receive(200, MILLISECONDS));
        subscriber.disconnect();
    }

    private BlockingConnection mqtt(String clientId) throws Exception {
        MQTT mqtt = new MQTT();
        mqtt.setHost("127.0.0.1", broker.port());
        mqtt.setClientId(clientId);
        mqtt.setCleanSession(false);
        mqtt.setReconnectAttemptsMax(0);
        BlockingConnection connection = mqtt.blockingConnection();
        connection.connect();
        return connection;
    }
}
