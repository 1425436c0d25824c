package stowlog.activemq;

import java.io.IOException;
import java.io.PrintStream;
import java.time.LocalDateTime;
import java.time.ZoneId;
import java.time.format.DateTimeFormatter;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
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

    private final Side source;
    private final Side target;
    private final PrintStream progress;
    private final ConnectionContext context = new ConnectionContext();
    private long reportedNanos = System.nanoTime();

    Copier(Side source, Side target, PrintStream progress) {
        this.source = source;
        this.target = target;
        this.progress = progress;
    }

    /** How much there is in each queue, in each durable subscription, and in the scheduler. */
    static Map<String, Long> census(Side side) throws Exception {
        Map<String, Long> counts = new TreeMap<>();
        for (ActiveMQDestination destination : side.adapter().getDestinations()) {
            MessageStore store = store(side, destination);
            store.start();
            if (store instanceof TopicMessageStore topic) {
                for (SubscriptionInfo info : topic.getAllSubscriptions()) {
                    counts.put(destination + " for " + info.getClientId() + ", " + info.getSubscriptionName(),
                        (long) topic.getMessageCount(info.getClientId(), info.getSubscriptionName()));
                }
            } else {
                counts.put(destination.toString(), (long) store.getMessageCount());
            }
        }
        counts.put(JOBS, (long) jobs(side).size());
        return counts;
    }

    private static MessageStore store(Side side, ActiveMQDestination destination) throws IOException {
        return destination instanceof ActiveMQTopic topic ? side.adapter().createTopicMessageStore(topic)
            : side.adapter().createQueueMessageStore((ActiveMQQueue) destination);
    }

    private static List<Job> jobs(Side side) throws Exception {
        JobScheduler scheduler = side.scheduler();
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
                // The time is given only to the second, in local time. Either doubt is settled for the later.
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
        boolean prioritized = from instanceof DestinationStore ours && ours.wasPrioritized();
        from.setPrioritizedMessages(prioritized);
        to.setPrioritizedMessages(prioritized);
        to.start();
        List<Subscriber> subscribers = new ArrayList<>();
        if (from instanceof TopicMessageStore topic) {
            for (SubscriptionInfo info : topic.getAllSubscriptions()) {
                ((TopicMessageStore) to).addSubscription(info, false);
                subscribers.add(new Subscriber(topic, info));
            }
        }
        AtomicLong copied = new AtomicLong();
        int total = from.getMessageCount();
        from.recover(listener(message -> {
            message.setTransactionId(null);
            message.setResponseRequired(false);
            to.addMessage(context, message);
            // A new message goes to every subscription, so those that are done with it acknowledge it again.
            for (Subscriber subscriber : subscribers) {
                if (!subscriber.takes(message.getMessageId())) {
                    ((TopicMessageStore) to).acknowledge(context, subscriber.clientId, subscriber.name,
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
    static MessageRecoveryListener listener(Backlog.Taker taker) {
        return new MessageRecoveryListener() {
            @Override
            public boolean recoverMessage(Message message) throws Exception {
                return taker.take(message);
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

    /** Walks a subscription's backlog in step with its topic's messages, of which it is a part in the same order. */
    private static final class Subscriber {
        private final TopicMessageStore topic;
        private final String clientId;
        private final String name;
        private final Deque<MessageId> page = new ArrayDeque<>();
        private boolean ended;

        Subscriber(TopicMessageStore topic, SubscriptionInfo info) throws Exception {
            this.topic = topic;
            clientId = info.getClientId();
            name = info.getSubscriptionName();
            // KahaDB's first page may include what this subscription is done with, if another one keeps it.
            // So that page is of one message, which is dropped if the pages hold more than the subscription does.
            long surplus = -topic.getMessageCount(clientId, name);
            for (fill(1); !page.isEmpty(); fill(Reader.PAGE_ENTRIES)) {
                surplus += page.size();
            }
            topic.resetBatching(clientId, name);
            fill(1);
            if (surplus > 0) {
                page.clear();
            }
        }

        private void fill(int count) throws Exception {
            page.clear();
            topic.recoverNextMessages(clientId, name, count, listener(message -> page.add(message.getMessageId())));
            ended = page.isEmpty();
        }

        boolean takes(MessageId id) throws Exception {
            if (page.isEmpty() && !ended) {
                fill(Reader.PAGE_ENTRIES);
            }
            return id.equals(page.peek()) && page.poll() != null;
        }
    }
}
