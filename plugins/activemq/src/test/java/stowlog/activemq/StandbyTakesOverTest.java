package stowlog.activemq;

import java.io.File;
import java.util.List;
import org.apache.activemq.command.ActiveMQQueue;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

/** Two brokers share a directory, and whichever holds it is killed. */
public class StandbyTakesOverTest {
    private static final String WAITING = "is locked by another server";

    @Rule
    public final TemporaryFolder folder = new TemporaryFolder(new File("."));

    @Test
    public void thereAndBackWithNothingLost() throws Exception {
        ActiveMQQueue orders = new ActiveMQQueue("orders");
        ActiveMQQueue done = new ActiveMQQueue("done");
        try (BrokerProcess first = new BrokerProcess("activemq.xml", folder.getRoot());
                BrokerProcess second = new BrokerProcess("activemq.xml", folder.getRoot());
                Traffic traffic = new Traffic()) {
            first.start();
            second.launch().awaitLog(WAITING);
            for (BrokerProcess broker : List.of(first, second)) {
                traffic.relay(broker.url(), null, session -> session.createConsumer(orders), done, true);
            }
            traffic.produce(orders, first.url(), second.url());

            traffic.flow(1000);
            first.kill();
            second.awaitReady();
            first.launch().awaitLog(WAITING);
            traffic.flow(1000);
            second.kill();
            first.awaitReady();
            traffic.flow(1000);
            Traffic.expectOnce(first.url(), done, traffic.finish());
        }
    }
}
