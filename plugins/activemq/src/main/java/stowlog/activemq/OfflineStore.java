package stowlog.activemq;

import java.io.Closeable;
import java.io.IOException;
import java.util.List;
import org.apache.activemq.Service;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.LockableServiceSupport;
import org.apache.activemq.broker.scheduler.JobScheduler;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.SubscriptionInfo;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.TopicMessageStore;
import org.apache.activemq.util.ServiceStopper;

/** A stopped broker's store, opened as one end of a migration. */
interface OfflineStore extends Closeable {
    /** The name under which the broker keeps its scheduled messages. */
    String SCHEDULER = "JMS";

    /** The messages that a durable subscription has yet to acknowledge. */
    interface Unacknowledged {
        boolean contains(MessageId id) throws IOException;
    }

    PersistenceAdapter adapter();

    Unacknowledged unacknowledged(TopicMessageStore topic, SubscriptionInfo subscription) throws Exception;

    /** The version of OpenWire that its messages and jobs are kept in. */
    default int wireVersion() {
        return ((LockableServiceSupport) adapter()).getBrokerService().getStoreOpenWireVersion();
    }

    /** Its scheduled jobs. For a source that has never had any, null. */
    JobScheduler scheduler() throws Exception;

    /** A broker that is never started, through which an adapter is told the version of OpenWire. */
    static BrokerService owner(int wireVersion) {
        BrokerService broker = new BrokerService();
        broker.setUseJmx(false);
        broker.setStoreOpenWireVersion(wireVersion);
        return broker;
    }

    /** Stops them all, and then throws the first failure. */
    static void stop(List<? extends Service> services) throws IOException {
        ServiceStopper stopper = new ServiceStopper();
        stopper.stopServices(services);
        try {
            stopper.throwFirstException();
        } catch (Exception e) {
            throw new IOException(e.getMessage(), e);
        }
    }
}
