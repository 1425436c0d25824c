package stowlog.activemq;

import java.io.File;
import java.util.List;
import org.apache.activemq.command.ActiveMQQueue;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

/** One broker forwards to another, and each is killed in turn. */
public class NetworkOfBrokersLosesNothingTest {
    @Rule
    public final TemporaryFolder folder = new TemporaryFolder(new File("."));

    @Test
    public void eachNumberCrossesOnce() throws Exception {
        ActiveMQQueue orders = new ActiveMQQueue("orders");
        ActiveMQQueue done = new ActiveMQQueue("done");
        try (BrokerProcess far = new BrokerProcess("activemq.xml", folder.newFolder());
                BrokerProcess near = new BrokerProcess("forwarding.xml", folder.newFolder(), "-Dpeer=" + far.port());
                Traffic traffic = new Traffic()) {
            far.launch();
            near.start();
            traffic.relay(far.awaitReady().url(), null, session -> session.createConsumer(orders), done, true);
            traffic.produce(orders, near.url());
            for (BrokerProcess victim : List.of(far, near, far, near)) {
                traffic.flow(1000);
                victim.kill();
                victim.start();
            }
            traffic.flow(100);
            Traffic.expectOnce(far.url(), done, traffic.finish());
        }
    }
}
