package stowlog.activemq;

import java.io.File;
import org.apache.activemq.command.ActiveMQQueue;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

/** Two brokers share a directory, and whichever holds it is killed. */
public class StandbyTakesOverTest {
    @Rule
    public final TemporaryFolder folder = new TemporaryFolder(new File("."));

    @Test
    public void thereAndBackWithNothingLost() throws Exception {
        ActiveMQQueue done = new ActiveMQQueue("done");
        try (BrokerProcess first = new BrokerProcess("activemq.xml", folder.getRoot());
                BrokerProcess second = new BrokerProcess("activemq.xml", folder.getRoot());
                Traffic traffic = new Traffic()) {
            first.start();
            second.launch().awaitLog(BrokerProcess.WAITING);
            traffic.carry(done, first, second);

            traffic.flow(1000);
            first.kill();
            second.awaitReady();
            first.launch().awaitLog(BrokerProcess.WAITING);
            traffic.flow(1000);
            second.kill();
            first.awaitReady();
            traffic.flow(1000);
            Traffic.expectOnce(first.url(), done, traffic.finish());
        }
    }
}
