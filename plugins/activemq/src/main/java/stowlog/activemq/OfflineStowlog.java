package stowlog.activemq;

import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import org.apache.activemq.broker.scheduler.JobScheduler;
import org.apache.activemq.command.SubscriptionInfo;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.TopicMessageStore;

/** A stowlog directory in a migration. */
final class OfflineStowlog implements OfflineStore {
    private final StowlogPersistenceAdapter adapter = new StowlogPersistenceAdapter();
    private final Schedulers schedulers = new Schedulers(adapter);
    private final boolean isSource;

    /** A source is opened for reading only, and has a version of OpenWire already. */
    OfflineStowlog(Path directory, boolean isSource, int wireVersion) throws Exception {
        this.isSource = isSource;
        adapter.setDirectory(directory.toFile());
        adapter.setBrokerService(OfflineStore.owner(wireVersion));
        if (isSource) {
            adapter.setReadOnly();
        }
        adapter.start();
    }

    @Override
    public PersistenceAdapter adapter() {
        return adapter;
    }

    @Override
    public Unacknowledged unacknowledged(TopicMessageStore topic, SubscriptionInfo subscription) {
        TopicStore store = (TopicStore) topic;
        Backlog backlog =
            store.backlog(TopicStore.name(subscription.getClientId(), subscription.getSubscriptionName()));
        return id -> backlog.contains(store.locate(id));
    }

    @Override
    public JobScheduler scheduler() throws Exception {
        schedulers.start();
        return isSource && !schedulers.has(SCHEDULER) ? null : schedulers.getJobScheduler(SCHEDULER);
    }

    @Override
    public void close() throws IOException {
        OfflineStore.stop(List.of(schedulers, adapter));
    }
}
