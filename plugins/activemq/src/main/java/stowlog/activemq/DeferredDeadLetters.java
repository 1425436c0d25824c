package stowlog.activemq;

import java.io.IOException;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.Message;
import org.apache.activemq.util.BrokerSupport;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The dead letters that a full disk has refused. The broker takes the original for removed, so its consumer goes on,
 * but the store keeps it until a retry has stored the dead letter. After a restart it is back in its destination.
 */
final class DeferredDeadLetters {
    private static final Logger LOG = LoggerFactory.getLogger(DeferredDeadLetters.class);
    private static final long RETRY_MILLIS = 500;
    /** The properties that the broker adds to a dead letter. */
    private static final List<String> PROPERTIES =
        List.of(ActiveMQMessage.DLQ_DELIVERY_FAILURE_CAUSE_PROPERTY, "originalExpiration");

    private final BrokerService broker;
    /** A retry is scheduled or running whenever this is not empty. */
    private final Queue<Deferred> waiting = new ArrayDeque<>();

    /** What it takes to make the dead letter again from the stored original. */
    private static final class Deferred {
        private final Backlog backlog;
        private final Locator original;
        private final ActiveMQDestination target;
        private final long expiration;
        private final Map<String, Object> properties = new HashMap<>();

        Deferred(Backlog backlog, Locator original, Message deadLetter) throws IOException {
            this.backlog = backlog;
            this.original = original;
            target = deadLetter.getDestination();
            expiration = deadLetter.getExpiration();
            for (String name : PROPERTIES) {
                properties.put(name, deadLetter.getProperty(name));
            }
            properties.values().removeIf(value -> value == null);
        }
    }

    DeferredDeadLetters(BrokerService broker) {
        this.broker = broker;
    }

    void add(Backlog backlog, Locator original, Message deadLetter) throws IOException {
        // If the original is delivered again meanwhile, the strategy's audit must not discard it as a duplicate.
        Destination source = broker.getRegionBroker().getDestinationMap(backlog.store.getDestination())
            .get(backlog.store.getDestination());
        if (source != null && source.getDeadLetterStrategy() != null) {
            source.getDeadLetterStrategy().rollback(deadLetter);
        }
        Deferred deferred = new Deferred(backlog, original, deadLetter);
        synchronized (waiting) {
            if (waiting.isEmpty()) {
                LOG.warn("Dead letters for {} wait for room on the disk", deferred.target);
                scheduleRetry();
            }
            waiting.add(deferred);
        }
    }

    private void scheduleRetry() {
        // A send may block on the broker's limits, so it does not run in a shared pool.
        CompletableFuture.delayedExecutor(RETRY_MILLIS, TimeUnit.MILLISECONDS, retry -> {
            Thread thread = new Thread(retry, "stowlog dead letters");
            thread.setDaemon(true);
            thread.start();
        }).execute(this::retry);
    }

    private void retry() {
        try {
            for (Deferred next = advance(false); next != null; next = advance(true)) {
                send(next);
            }
        } catch (Exception e) {
            LOG.debug("A dead letter still has to wait", e);
            if (!broker.isStopping() && !broker.isStopped()) {
                scheduleRetry();
            }
        }
    }

    private Deferred advance(boolean pastFirst) {
        synchronized (waiting) {
            if (pastFirst) {
                waiting.remove();
            }
            return waiting.peek();
        }
    }

    private void send(Deferred deferred) throws Exception {
        Message message = deferred.backlog.load(deferred.original);
        if (message != null) {
            message.setExpiration(deferred.expiration);
            for (Map.Entry<String, Object> property : deferred.properties.entrySet()) {
                message.setProperty(property.getKey(), property.getValue());
            }
            BrokerSupport.resendNoCopy(BrokerSupport.getConnectionContext(broker.getBroker()), message,
                deferred.target);
            deferred.backlog.remove(deferred.original, false);
            deferred.backlog.store.acknowledged(deferred.original);
        }
    }
}
