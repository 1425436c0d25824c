package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.LockableServiceSupport;
import org.apache.activemq.broker.Locker;
import org.apache.activemq.broker.jmx.AnnotatedMBean;
import org.apache.activemq.broker.jmx.BrokerMBeanSupport;
import org.apache.activemq.broker.jmx.PersistenceAdapterView;
import org.apache.activemq.broker.scheduler.JobSchedulerStore;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.command.CommandTypes;
import org.apache.activemq.command.ProducerId;
import org.apache.activemq.store.MessageStore;
import org.apache.activemq.store.NoLocalSubscriptionAware;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.PersistenceAdapterStatistics;
import org.apache.activemq.store.SharedFileLocker;
import org.apache.activemq.store.TopicMessageStore;
import org.apache.activemq.store.TransactionStore;
import org.apache.activemq.usage.SystemUsage;
import org.apache.activemq.util.IOHelper;
import org.apache.activemq.util.ServiceStopper;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Keeps an ActiveMQ broker's messages, subscriptions, transactions and scheduled jobs in stowlog.
 *
 * <pre>{@code
 * <persistenceAdapter>
 *   <bean xmlns="http://www.springframework.org/schema/beans" class="stowlog.activemq.StowlogPersistenceAdapter">
 *     <property name="directory" value="${activemq.data}/stowlog"/>
 *   </bean>
 * </persistenceAdapter>
 * }</pre>
 */
public final class StowlogPersistenceAdapter extends LockableServiceSupport
        implements PersistenceAdapter, NoLocalSubscriptionAware {
    /** The store has a folder of its own, because the broker's lock file lies in the directory. */
    static final String STORE_FOLDER = "store";
    private static final Logger LOG = LoggerFactory.getLogger(StowlogPersistenceAdapter.class);
    private static final int FIRST_VERSION_WITH_NO_LOCAL = 11;

    private final Transactions transactions = new Transactions(this);
    private final Map<ActiveMQDestination, DestinationStore> stores = new HashMap<>();
    private final PersistenceAdapterStatistics statistics = new PersistenceAdapterStatistics();
    private File directory;
    private long memoryBytes = 128L << 20;
    private long maxDiskBytes;
    private boolean readOnly;
    private boolean deleteOnStart;
    private volatile Engine engine;

    /** The directory, which is {@code stowlog} in the broker's data directory unless it has been set. */
    @Override
    public File getDirectory() {
        if (directory != null) {
            return directory;
        }
        File data = brokerService == null ? new File(IOHelper.getDefaultDataDirectory())
            : brokerService.getBrokerDataDirectory();
        return new File(data, "stowlog");
    }

    @Override
    public void setDirectory(File directory) {
        this.directory = directory;
    }

    public long getMemoryBytes() {
        return memoryBytes;
    }

    /** Sets all that stowlog uses for caches and buffers, outside the Java heap: 128 MiB by default, 4 at least. */
    public void setMemoryBytes(long memoryBytes) {
        this.memoryBytes = memoryBytes;
    }

    public long getMaxDiskBytes() {
        return maxDiskBytes;
    }

    /** Sets the most that the store's files may take, 8 MiB at least. By default, or with zero, it is the disk. */
    public void setMaxDiskBytes(long maxDiskBytes) {
        this.maxDiskBytes = maxDiskBytes;
    }

    /** Has the adapter change nothing in the directory, not even by taking the broker's lock. */
    void setReadOnly() {
        readOnly = true;
        setUseLock(false);
    }

    @Override
    public void init() throws IOException {
        if (Files.exists(getDirectory().toPath().resolve(KahaDbSide.INDEX_FILE))) {
            throw new IOException(getDirectory() + " is a KahaDB directory; copy it to a new one with "
                + "stowlog.activemq.Migrate, and give stowlog that");
        }
    }

    @Override
    public Locker createDefaultLocker() throws IOException {
        SharedFileLocker locker = new SharedFileLocker();
        locker.configure(this);
        return locker;
    }

    @Override
    protected void doStart() throws Exception {
        open();
        LOG.info("{} is open, with {}", this, new String(Native.ioPath(engine.handle), UTF_8));
        if (brokerService != null && brokerService.isUseJmx()) {
            PersistenceAdapterView view = new PersistenceAdapterView(this);
            view.setInflightTransactionViewCallable(transactions::describe);
            view.setDataViewCallable(() -> {
                Engine.Usage usage = engine().usage();
                return "fileBytes=%d, liveBytes=%d, damagedReads=%d"
                    .formatted(usage.fileBytes(), usage.liveBytes(), usage.damagedReads());
            });
            view.setPersistenceAdapterStatistics(statistics);
            AnnotatedMBean.registerMBean(brokerService.getManagementContext(), view, BrokerMBeanSupport
                .createPersistenceAdapterName(brokerService.getBrokerObjectName().toString(), toString()));
        }
    }

    private void open() throws IOException {
        File folder = new File(getDirectory(), STORE_FOLDER);
        if (deleteOnStart && folder.exists()) {
            IOHelper.deleteChildren(folder);
        }
        deleteOnStart = false;
        int version = brokerService == null ? CommandTypes.PROTOCOL_STORE_VERSION
            : brokerService.getStoreOpenWireVersion();
        long handle = Native.open(folder.getPath(), memoryBytes, maxDiskBytes, readOnly);
        try {
            engine = new Engine(handle, readOnly, version, statistics, this::failed);
        } finally {
            if (engine == null) {
                Native.close(handle);
            }
        }
        if (brokerService != null) {
            // The scheduler encodes its jobs in the broker's version, which must be the store's.
            brokerService.setStoreOpenWireVersion(engine.wireVersion);
        }
    }

    private void failed(IOException failure) {
        if (brokerService != null) {
            // The default handler stops the broker, and throws so that the client gets no reply and sends again.
            brokerService.handleIOException(failure);
        }
    }

    @Override
    protected void doStop(ServiceStopper stopper) throws IOException {
        Engine closing = engine;
        engine = null;
        transactions.clear();
        synchronized (stores) {
            stores.clear();
        }
        if (closing != null) {
            Native.close(closing.handle);
        }
    }

    Engine engine() throws IOException {
        Engine open = engine;
        if (open == null) {
            throw new IOException(this + " is not started");
        }
        return open;
    }

    /** Before the start, this takes effect once the lock is held, so that a standby deletes nothing early. */
    @Override
    public void deleteAllMessages() throws IOException {
        deleteOnStart = true;
        if (engine != null) {
            doStop(null);
            open();
        }
    }

    DestinationStore store(ActiveMQDestination destination) throws IOException {
        synchronized (stores) {
            DestinationStore store = stores.get(destination);
            if (store == null) {
                store = destination.isTopic() ? new TopicStore(engine(), transactions, destination)
                    : new QueueStore(engine(), transactions, destination);
                stores.put(destination, store);
            }
            return store;
        }
    }

    @Override
    public MessageStore createQueueMessageStore(ActiveMQQueue queue) throws IOException {
        return store(queue);
    }

    @Override
    public TopicMessageStore createTopicMessageStore(ActiveMQTopic topic) throws IOException {
        return (TopicStore) store(topic);
    }

    @Override
    public void removeQueueMessageStore(ActiveMQQueue queue) {
        remove(queue);
    }

    @Override
    public void removeTopicMessageStore(ActiveMQTopic topic) {
        remove(topic);
    }

    private void remove(ActiveMQDestination destination) {
        synchronized (stores) {
            try {
                // The broker also removes destinations that never had a store, such as advisory topics.
                if (stores.containsKey(destination)) {
                    stores.get(destination).delete();
                    stores.remove(destination);
                }
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }
    }

    @Override
    public Set<ActiveMQDestination> getDestinations() {
        return Engine.unchecked(() -> Reader.all(engine(), Native.destinations(engine().handle))).stream()
            .filter(entry -> !entry.label().startsWith(Scheduler.QUEUE_PREFIX))
            .map(Entry::destination).collect(Collectors.toSet());
    }

    @Override
    public TransactionStore createTransactionStore() {
        return transactions;
    }

    @Override
    public JobSchedulerStore createJobSchedulerStore() {
        return new Schedulers(this);
    }

    @Override
    public long getLastMessageBrokerSequenceId() {
        Engine open = engine;
        return open == null ? 0 : open.marks.lastOfBroker();
    }

    @Override
    public long getLastProducerSequenceId(ProducerId producer) throws IOException {
        long last = engine().marks.last(producer);
        // The broker confirms a resend on the strength of this, so the first send has to be durable.
        checkpoint(false);
        return last;
    }

    @Override
    public void checkpoint(boolean cleanup) throws IOException {
        Engine open = engine();
        open.run(cleanup ? () -> Native.compact(open.handle) : () -> Native.flush(open.handle));
    }

    /** The bytes of the journal and the index, without the spare segments that wait to be reused. */
    @Override
    public long size() {
        Engine open = engine;
        return open == null ? 0 : Engine.unchecked(open::usage).fileBytes();
    }

    @Override
    public boolean isPersistNoLocal() {
        return Engine.unchecked(this::engine).wireVersion >= FIRST_VERSION_WITH_NO_LOCAL;
    }

    /** After a failed write the store is trusted only once it has recovered, so the broker has to restart. */
    @Override
    public void allowIOResumption() {
    }

    @Override
    public void setUsageManager(SystemUsage usage) {
    }

    @Override
    public void setBrokerName(String brokerName) {
    }

    /** This and the next two are for stores that borrow a database's transactions. */
    @Override
    public void beginTransaction(ConnectionContext context) {
    }

    @Override
    public void commitTransaction(ConnectionContext context) {
    }

    @Override
    public void rollbackTransaction(ConnectionContext context) {
    }

    @Override
    public String toString() {
        return "Stowlog[" + getDirectory().getAbsolutePath() + "]";
    }
}
