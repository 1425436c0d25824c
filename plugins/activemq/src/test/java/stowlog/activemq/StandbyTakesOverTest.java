package stowlog.activemq;

import java.io.File;
import java.util.List;
import org.apache.activemq.command.ActiveMQQueue;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

/** Two brokers share a directory, and each loses it in turn: one is killed, and the other cannot write. */
public class StandbyTakesOverTest {
    private static final String WAITING = "is locked by another server";

    @Rule
    public final TemporaryFolder folder = new TemporaryFolder(new File("."));

    @Test
    public void thereAndBackWithNothingLost() throws Exception {
        ActiveMQQueue done = new ActiveMQQueue("done");
        try (BrokerProcess first = new BrokerProcess("activemq.xml", folder.getRoot());
                BrokerProcess second = new BrokerProcess("activemq.xml", folder.getRoot());
                Traffic traffic = new Traffic()) {
            first.start();
            second.launch().awaitLog(WAITING);
            for (BrokerProcess broker : List.of(first, second)) {
                traffic.relay(broker.url(), null, session -> session.createConsumer(Embedded.QUEUE), done, true);
            }
            traffic.produce(Embedded.QUEUE, first.url(), second.url());

            traffic.flow(1000);
            first.kill();
            second.awaitReady();
            first.launch().awaitLog(WAITING);
            traffic.flow(1000);
            second.breakDisk();
            first.awaitReady();
            traffic.flow(1000);
            Traffic.expectOnce(first.url(), done, traffic.finish());
        }
    }
}
