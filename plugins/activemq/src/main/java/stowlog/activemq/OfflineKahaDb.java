package stowlog.activemq;

import java.io.IOException;
import java.lang.reflect.Field;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.activemq.broker.scheduler.JobScheduler;
import org.apache.activemq.command.SubscriptionInfo;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.TopicMessageStore;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;
import org.apache.activemq.store.kahadb.MessageDatabase;
import org.apache.activemq.store.kahadb.data.KahaDestination.DestinationType;
import org.apache.activemq.store.kahadb.disk.index.BTreeIndex;
import org.apache.activemq.store.kahadb.disk.index.ListIndex;
import org.apache.activemq.store.kahadb.disk.page.PageFile;
import org.apache.activemq.store.kahadb.disk.util.Sequence;
import org.apache.activemq.store.kahadb.disk.util.SequenceSet;
import org.apache.activemq.store.kahadb.scheduler.JobSchedulerStoreImpl;

/** A KahaDB directory in a migration, with that of its scheduler, through KahaDB's own classes. */
final class OfflineKahaDb implements OfflineStore {
    static final String INDEX_FILE = "db.data";
    static final String SCHEDULER_INDEX_FILE = "scheduleDB.data";
    static final String LOCK_FILE = "lock";
    /** KahaDB appends to its newest journal file, or to the one before if the newest is still unused. */
    private static final int WRITABLE_JOURNAL_FILES = 2;

    private final KahaDBPersistenceAdapter adapter = new KahaDBPersistenceAdapter();
    private final JobSchedulerStoreImpl jobs;

    /** {@code scheduler} may be null. Opening writes to both directories, so a source must be a working copy. */
    OfflineKahaDb(Path directory, Path scheduler, int wireVersion) throws Exception {
        adapter.setDirectory(directory.toFile());
        adapter.setBrokerService(OfflineStore.owner(wireVersion));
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
    static Path workingCopy(Path source, Path copy) throws IOException {
        Files.createDirectories(copy);
        List<Path> files;
        try (Stream<Path> listing = Files.list(source)) {
            files = listing.filter(file -> Files.isRegularFile(file) && !file.endsWith(LOCK_FILE))
                .sorted(Comparator.comparingLong(OfflineKahaDb::journalNumber).reversed()).collect(Collectors.toList());
        }
        for (int i = 0; i < files.size(); i++) {
            Path file = files.get(i);
            if (i >= WRITABLE_JOURNAL_FILES && journalNumber(file) > 0) {
                Files.createSymbolicLink(copy.resolve(file.getFileName()), file.toAbsolutePath());
            } else {
                Files.copy(file, copy.resolve(file.getFileName()));
            }
        }
        return copy;
    }

    private static long journalNumber(Path file) {
        String name = file.getFileName().toString();
        return name.matches("db-\\d{1,18}\\.log") ? Long.parseLong(name.replaceAll("\\D", "")) : 0;
    }

    @Override
    public PersistenceAdapter adapter() {
        return adapter;
    }

    /**
     * Reads KahaDB's index, which has no public accessor. Paging through the subscription is no substitute: in ways
     * that vary by version, it also returns messages that only other subscriptions have yet to acknowledge.
     */
    @Override
    public Unacknowledged unacknowledged(TopicMessageStore topic, SubscriptionInfo subscription) throws Exception {
        Map<String, Object> destinations = field(adapter.getStore(), MessageDatabase.class, "storedDestinations");
        Object stored = destinations.get(
            DestinationType.TOPIC.getNumber() + ":" + topic.getDestination().getPhysicalName());
        BTreeIndex<String, Long> sequences = field(stored, stored.getClass(), "messageIdIndex");
        ListIndex<String, SequenceSet> positions = field(stored, stored.getClass(), "ackPositions");
        PageFile pages = adapter.getStore().getPageFile();
        SequenceSet set =
            positions.get(pages.tx(), subscription.getClientId() + ":" + subscription.getSubscriptionName());
        NavigableMap<Long, Long> ranges = new TreeMap<>();
        for (Sequence range = set == null ? null : set.getHead(); range != null; range = range.getNext()) {
            ranges.put(range.getFirst(), range.getLast());
        }
        return id -> {
            long sequence = sequences.get(pages.tx(), id.toProducerKey());
            Map.Entry<Long, Long> range = ranges.floorEntry(sequence);
            return range != null && sequence <= range.getValue();
        };
    }

    @SuppressWarnings("unchecked")
    private static <T> T field(Object owner, Class<?> type, String name) throws ReflectiveOperationException {
        Field field = type.getDeclaredField(name);
        field.setAccessible(true);
        return (T) field.get(owner);
    }

    @Override
    public JobScheduler scheduler() throws Exception {
        return jobs == null ? null : jobs.getJobScheduler(SCHEDULER);
    }

    @Override
    public void close() throws IOException {
        OfflineStore.stop(jobs == null ? List.of(adapter) : List.of(jobs, adapter));
    }
}
