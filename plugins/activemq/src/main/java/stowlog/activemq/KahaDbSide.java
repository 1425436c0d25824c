package stowlog.activemq;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Stream;
import org.apache.activemq.broker.scheduler.JobScheduler;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;
import org.apache.activemq.store.kahadb.scheduler.JobSchedulerStoreImpl;

/** A KahaDB directory in a migration, with that of its scheduler, through KahaDB's own classes. */
final class KahaDbSide implements Side {
    static final String INDEX_FILE = "db.data";
    static final String SCHEDULER_INDEX_FILE = "scheduleDB.data";
    static final String LOCK_FILE = "lock";
    /** KahaDB appends to its newest journal file, or to the one before if the newest is still unused. */
    private static final int WRITABLE_JOURNAL_FILES = 2;

    private final KahaDBPersistenceAdapter adapter = new KahaDBPersistenceAdapter();
    private final JobSchedulerStoreImpl jobs;

    /** {@code scheduler} may be null. Opening writes to both directories, so a source is given as a stand-in. */
    KahaDbSide(Path directory, Path scheduler, int wireVersion) throws Exception {
        adapter.setDirectory(directory.toFile());
        adapter.setBrokerService(Side.owner(wireVersion));
        adapter.setEnableAckCompaction(false);
        // The copy is synced once, when it is complete.
        adapter.setJournalDiskSyncStrategy("never");
        adapter.start();
        jobs = scheduler == null ? null : new JobSchedulerStoreImpl();
        if (jobs != null) {
            jobs.setDirectory(scheduler.toFile());
            jobs.start();
        }
    }

    /** Fills a new directory with copies of the files that KahaDB writes to, and links to those that it only reads. */
    static Path standIn(Path source, Path standIn) throws IOException {
        Files.createDirectories(standIn);
        List<Path> files;
        try (Stream<Path> listing = Files.list(source)) {
            files = listing.filter(file -> Files.isRegularFile(file) && !file.endsWith(LOCK_FILE))
                .sorted(Comparator.comparingLong(KahaDbSide::journalNumber).reversed()).toList();
        }
        for (int i = 0; i < files.size(); i++) {
            Path file = files.get(i);
            if (i >= WRITABLE_JOURNAL_FILES && journalNumber(file) > 0) {
                Files.createSymbolicLink(standIn.resolve(file.getFileName()), file.toAbsolutePath());
            } else {
                Files.copy(file, standIn.resolve(file.getFileName()));
            }
        }
        return standIn;
    }

    private static long journalNumber(Path file) {
        String name = file.getFileName().toString();
        return name.matches("db-\\d{1,18}\\.log") ? Long.parseLong(name.replaceAll("\\D", "")) : 0;
    }

    @Override
    public PersistenceAdapter adapter() {
        return adapter;
    }

    @Override
    public JobScheduler scheduler() throws Exception {
        return jobs == null ? null : jobs.getJobScheduler(SCHEDULER);
    }

    @Override
    public void close() throws IOException {
        Side.stop(jobs == null ? List.of(adapter) : List.of(jobs, adapter));
    }
}
