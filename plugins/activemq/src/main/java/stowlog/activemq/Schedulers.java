package stowlog.activemq;

import java.io.File;
import java.io.IOException;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.activemq.broker.scheduler.JobScheduler;
import org.apache.activemq.broker.scheduler.JobSchedulerStore;
import org.apache.activemq.util.ServiceStopper;
import org.apache.activemq.util.ServiceSupport;
import org.slf4j.LoggerFactory;

/** The job scheduler's store. It is part of the message store, so a job and its message are written in order. */
final class Schedulers extends ServiceSupport implements JobSchedulerStore {
    private final StowlogPersistenceAdapter adapter;
    private final Map<String, Scheduler> schedulers = new ConcurrentHashMap<>();

    Schedulers(StowlogPersistenceAdapter adapter) {
        this.adapter = adapter;
    }

    @Override
    public File getDirectory() {
        return adapter.getDirectory();
    }

    /** The broker names the directory of KahaDB's jobs. Jobs left there never run, which is worth a warning. */
    @Override
    public void setDirectory(File directory) {
        if (new File(directory, KahaDbSide.SCHEDULER_INDEX_FILE).exists()) {
            LoggerFactory.getLogger(Schedulers.class).warn("KahaDB's scheduled jobs in {} are not read. They run"
                + " only if they were copied with the --scheduler option of stowlog.activemq.Migrate", directory);
        }
    }

    /** Jobs count towards the broker's store usage, and so not again here. */
    @Override
    public long size() {
        return 0;
    }

    @Override
    public synchronized JobScheduler getJobScheduler(String name) throws IOException {
        if (!schedulers.containsKey(name)) {
            schedulers.put(name, new Scheduler(adapter.engine(), name));
        }
        return schedulers.get(name);
    }

    /** Whether the store has ever had a scheduler of this name. */
    boolean has(String name) throws IOException {
        Engine engine = adapter.engine();
        return Reader.all(engine, Native.destinations(engine.handle)).stream()
            .anyMatch(entry -> entry.label().equals(Scheduler.QUEUE_PREFIX + name));
    }

    @Override
    public synchronized boolean removeJobScheduler(String name) throws Exception {
        if (!has(name)) {
            return false;
        }
        getJobScheduler(name);
        schedulers.remove(name).delete();
        return true;
    }

    @Override
    protected void doStart() {
    }

    @Override
    protected void doStop(ServiceStopper stopper) throws InterruptedException {
        for (Scheduler scheduler : schedulers.values()) {
            scheduler.stopDispatching();
        }
        schedulers.clear();
    }
}
