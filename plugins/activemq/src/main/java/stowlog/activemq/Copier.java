package stowlog.activemq;

import java.io.IOException;
import java.io.PrintStream;
import java.time.LocalDateTime;
import java.time.ZoneId;
import java.time.format.DateTimeFormatter;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.scheduler.Job;
import org.apache.activemq.broker.scheduler.JobScheduler;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.SubscriptionInfo;
import org.apache.activemq.store.MessageRecoveryListener;
import org.apache.activemq.store.MessageStore;
import org.apache.activemq.store.TopicMessageStore;
import org.apache.activemq.util.ByteSequence;

/** Copies all that a broker has stored from one adapter to another, through ActiveMQ's own interfaces. */
final class Copier {
    static final String JOBS = "scheduled jobs";
    private static final long PROGRESS_NANOS = TimeUnit.SECONDS.toNanos(1);
    private static final DateTimeFormatter JOB_TIME = DateTimeFormatter.ofPattern("yyyy-MM-dd HH:mm:ss");

    private final OfflineStore source;
    private final OfflineStore target;
    private final PrintStream progress;
    private final ConnectionContext context = new ConnectionContext();
    private long reportedNanos = System.nanoTime();

    Copier(OfflineStore source, OfflineStore target, PrintStream progress) {
        this.source = source;
        this.target = target;
        this.progress = progress;
    }

    /** How much there is in each queue, in each durable subscription, and in the scheduler. */
    static Map<String, Long> counts(OfflineStore offline) throws Exception {
        Map<String, Long> counts = new TreeMap<>();
        for (ActiveMQDestination destination : offline.adapter().getDestinations()) {
            MessageStore store = store(offline, destination);
            store.start();
            if (store instanceof TopicMessageStore) {
                TopicMessageStore topic = (TopicMessageStore) store;
                for (SubscriptionInfo info : topic.getAllSubscriptions()) {
                    counts.put(destination + " for " + info.getClientId() + ", " + info.getSubscriptionName(),
                        (long) topic.getMessageCount(info.getClientId(), info.getSubscriptionName()));
                }
            } else {
                counts.put(destination.toString(), (long) store.getMessageCount());
            }
        }
        counts.put(JOBS, (long) jobs(offline).size());
        return counts;
    }

    private static MessageStore store(OfflineStore offline, ActiveMQDestination destination) throws IOException {
        return destination.isTopic() ? offline.adapter().createTopicMessageStore((ActiveMQTopic) destination)
            : offline.adapter().createQueueMessageStore((ActiveMQQueue) destination);
    }

    private static List<Job> jobs(OfflineStore offline) throws Exception {
        JobScheduler scheduler = offline.scheduler();
        return scheduler == null ? List.of() : scheduler.getAllJobs();
    }

    void copy() throws Exception {
        for (ActiveMQDestination destination : new TreeSet<>(source.adapter().getDestinations())) {
            copy(store(source, destination), store(target, destination));
        }
        for (Job job : jobs(source)) {
            long delay = job.getDelay();
            boolean hasCron = job.getCronEntry() != null && !job.getCronEntry().isEmpty();
            if (!hasCron) {
                // The time is local, and to the second. The latest time that it can mean is used, so no job is early.
                long due = LocalDateTime.parse(job.getNextExecutionTime(), JOB_TIME).plusSeconds(1)
                    .atZone(ZoneId.systemDefault()).withLaterOffsetAtOverlap().toInstant().toEpochMilli();
                delay = Math.max(1, due - System.currentTimeMillis());
            }
            target.scheduler().schedule(job.getJobId(), new ByteSequence(job.getPayload()),
                hasCron ? job.getCronEntry() : "", delay, job.getPeriod(), job.getRepeat());
        }
    }

    private void copy(MessageStore from, MessageStore to) throws Exception {
        // KahaDB resumes a subscription from its last acknowledgement, so those must come in the order of delivery.
        boolean prioritized = from instanceof DestinationStore && ((DestinationStore) from).wasPrioritized();
        from.setPrioritizedMessages(prioritized);
        to.setPrioritizedMessages(prioritized);
        to.start();
        Map<SubscriptionInfo, OfflineStore.Unacknowledged> subscriptions = new IdentityHashMap<>();
        if (from instanceof TopicMessageStore) {
            TopicMessageStore topic = (TopicMessageStore) from;
            for (SubscriptionInfo info : topic.getAllSubscriptions()) {
                ((TopicMessageStore) to).addSubscription(info, false);
                subscriptions.put(info, source.unacknowledged(topic, info));
            }
        }
        AtomicLong copied = new AtomicLong();
        int total = from.getMessageCount();
        from.recover(listener(message -> {
            message.setTransactionId(null);
            message.setResponseRequired(false);
            // An add replaces the locator in the id, by which the source finds the message.
            MessageId original = message.getMessageId().copy();
            to.addMessage(context, message);
            // A new message goes to every subscription, so those that had acknowledged it do so again.
            for (SubscriptionInfo info : subscriptions.keySet()) {
                if (!subscriptions.get(info).contains(original)) {
                    ((TopicMessageStore) to).acknowledge(context, info.getClientId(), info.getSubscriptionName(),
                        message.getMessageId(), new MessageAck(message, MessageAck.INDIVIDUAL_ACK_TYPE, 1));
                }
            }
            copied.incrementAndGet();
            if (System.nanoTime() - reportedNanos > PROGRESS_NANOS) {
                reportedNanos = System.nanoTime();
                progress.println(from.getDestination() + ": " + copied + " of " + Math.max(total, copied.get()));
            }
            return true;
        }));
        progress.println(from.getDestination() + ": " + copied + " copied");
    }

    /** A listener that always has space. */
    static MessageRecoveryListener listener(Backlog.Receiver receiver) {
        return new MessageRecoveryListener() {
            @Override
            public boolean recoverMessage(Message message) throws Exception {
                return receiver.receive(message);
            }

            @Override
            public boolean recoverMessageReference(MessageId id) {
                throw new UnsupportedOperationException("neither store recovers references");
            }

            @Override
            public boolean hasSpace() {
                return true;
            }

            @Override
            public boolean isDuplicate(MessageId id) {
                return false;
            }
        };
    }
}
