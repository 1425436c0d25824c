import java.io.File;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.broker.region.policy.PolicyMap;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;

/** ActiveMQ on KahaDB, with STOMP on loopback: {@code ActiveMq DIRECTORY PORT}. */
final class ActiveMq {
    private ActiveMq() { }

    public static void main(String[] arguments) throws Exception {
        BrokerService broker = broker(new File(arguments[0]));
        broker.addConnector("stomp://127.0.0.1:" + arguments[1] + "?transport.tcpNoDelay=true");
        broker.start();
        broker.waitUntilStopped();
    }

    /** Every setting that differs from the default is faster, and none skips a sync. */
    static BrokerService broker(File directory) throws Exception {
        var kaha = new KahaDBPersistenceAdapter();
        kaha.setDirectory(directory);
        kaha.setConcurrentStoreAndDispatchQueues(false);
        kaha.setPreallocationStrategy("zeros");
        var policy = new PolicyEntry();
        policy.setProducerFlowControl(false);
        var policies = new PolicyMap();
        policies.setDefaultEntry(policy);
        var broker = new BrokerService();
        broker.setUseJmx(false);
        broker.setUseShutdownHook(false);
        broker.setAdvisorySupport(false);
        broker.setDestinationPolicy(policies);
        broker.setDataDirectoryFile(directory);
        broker.setPersistenceAdapter(kaha);
        return broker;
    }
}
