package stowlog.activemq;

import jakarta.jms.Connection;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import java.io.File;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

/** A write that the kernel refuses is logged and goes to the broker's handler, whose default is to stop. */
public class FailedStoreStopsItsBrokerTest {
    @Rule
    public final TemporaryFolder folder = new TemporaryFolder(new File("."));

    @Test
    public void itStopsThoughNobodyWaitsForTheWrite() throws Exception {
        // A scheduler is always waiting on the store, and would notice.
        try (BrokerProcess broker = new BrokerProcess("activemq.xml", folder.getRoot(), "-Dscheduler=false")) {
            Connection connection = Clients.connect(broker.start().url() + "?jms.useAsyncSend=true", null);
            Session session = Clients.session(connection);
            TextMessage large = session.createTextMessage("x".repeat(100 << 10));
            broker.breakDisk();
            session.createProducer(Embedded.QUEUE).send(large);
            broker.awaitLog("ERROR stowlog - no more writes until the store is reopened");
            broker.awaitLog("DefaultIOExceptionHandler - Stopping");
        }
    }
}
