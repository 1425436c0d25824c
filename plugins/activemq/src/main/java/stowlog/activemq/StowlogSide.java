package stowlog.activemq;

import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import org.apache.activemq.broker.scheduler.JobScheduler;
import org.apache.activemq.store.PersistenceAdapter;

/** A stowlog directory in a migration. */
final class StowlogSide implements Side {
    private final StowlogPersistenceAdapter adapter = new StowlogPersistenceAdapter();
    private final boolean isSource;

    /** A source is opened for reading only, and has a version of OpenWire already. */
    StowlogSide(Path directory, boolean isSource, int wireVersion) throws Exception {
        this.isSource = isSource;
        adapter.setDirectory(directory.toFile());
        adapter.setBrokerService(Side.owner(wireVersion));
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
    public JobScheduler scheduler() throws IOException {
        Schedulers schedulers = new Schedulers(adapter);
        return isSource && !schedulers.has(SCHEDULER) ? null : schedulers.getJobScheduler(SCHEDULER);
    }

    @Override
    public void close() throws IOException {
        Side.stop(List.of(adapter));
    }
}
