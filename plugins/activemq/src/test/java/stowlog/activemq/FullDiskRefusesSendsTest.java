package stowlog.activemq;

import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import jakarta.jms.JMSException;
import jakarta.jms.MessageProducer;
import jakarta.jms.TextMessage;
import java.util.ArrayList;
import java.util.List;
import org.junit.Rule;
import org.junit.Test;

/** A store at its limit turns producers away, and the broker stays up for consumers. */
public class FullDiskRefusesSendsTest {
    @Rule
    public final Embedded broker = new Embedded();

    @Test
    public void whatWasConfirmedIsDeliveredAndThenThereIsRoom() throws Exception {
        StowlogPersistenceAdapter adapter = new StowlogPersistenceAdapter();
        adapter.setMaxDiskBytes(16 << 20);
        broker.restart(adapter, "stowlog", "none");
        MessageProducer producer = broker.session.createProducer(Embedded.QUEUE);
        List<Integer> confirmed = new ArrayList<>();
        JMSException refusal = assertThrows(JMSException.class, () -> {
            for (int n = 0; n < 1000; n++) {
                TextMessage message = Clients.numbered(n);
                message.setStringProperty("padding", "x".repeat(60_000));
                producer.send(message);
                confirmed.add(n);
            }
        });
        assertTrue(refusal.getMessage(), refusal.getMessage().contains("the disk is full"));
        broker.expect(confirmed);
        broker.send(Embedded.QUEUE, 0, 3);
        broker.expect(Clients.range(0, 3));
    }
}
