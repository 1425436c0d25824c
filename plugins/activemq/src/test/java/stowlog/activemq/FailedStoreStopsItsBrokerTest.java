package stowlog.activemq;

import jakarta.jms.Connection;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import java.io.File;
import org.apache.activemq.command.ActiveMQQueue;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

/** A write that the kernel refuses is logged and goes to the broker's handler, whose default is to stop. */
public class FailedStoreStopsItsBrokerTest {
    private static final String CAUSE = "ERROR stowlog - no more writes until the store is reopened";
    private static final String HANDLED = "DefaultIOExceptionHandler - Stopping";

    @Rule
    public final TemporaryFolder folder = new TemporaryFolder(new File("."));

    @Test
    public void aStandbyTakesOverWithNothingLost() throws Exception {
        ActiveMQQueue done = new ActiveMQQueue("done");
        try (BrokerProcess first = new BrokerProcess("activemq.xml", folder.getRoot());
                BrokerProcess second = new BrokerProcess("activemq.xml", folder.getRoot());
                Traffic traffic = new Traffic()) {
            first.start();
            second.launch().awaitLog(BrokerProcess.WAITING);
            traffic.carry(done, first, second);
            traffic.flow(100);
            first.breakDisk();
            first.awaitLog(CAUSE).awaitLog(HANDLED);
            second.awaitReady();
            traffic.flow(100);
            Traffic.expectOnce(second.url(), done, traffic.finish());
        }
    }

    @Test
    public void itStopsThoughNobodyWaitsForTheWrite() throws Exception {
        // A scheduler is always waiting on the store, and would notice.
        try (BrokerProcess broker = new BrokerProcess("activemq.xml", folder.getRoot(), "-Dscheduler=false")) {
            Connection connection = Clients.connect(broker.start().url() + "?jms.useAsyncSend=true", null);
            Session session = Clients.session(connection);
            TextMessage large = session.createTextMessage("x".repeat(2 << 20));
            broker.breakDisk();
            session.createProducer(Embedded.QUEUE).send(large);
            broker.awaitLog(CAUSE).awaitLog(HANDLED);
        }
    }
}
