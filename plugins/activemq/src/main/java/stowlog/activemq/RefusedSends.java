package stowlog.activemq;

import java.io.IOException;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageId;

/**
 * Remembers, for each thread, a send of the broker's own that the store has refused. When the broker dead-letters a
 * message or runs a job, it only logs such a failure, and then removes the original on the same thread.
 */
final class RefusedSends {
    private final ThreadLocal<Refusal> last = new ThreadLocal<>();

    private static final class Refusal {
        private final Message message;
        private final IOException cause;

        Refusal(Message message, IOException cause) {
            this.message = message;
            this.cause = cause;
        }
    }

    /** Whether a send is the broker's own: a dead letter, a job that is due, or a move. */
    static boolean isFromBroker(ConnectionContext context) {
        return context != null && context.getSecurityContext() != null
            && context.getSecurityContext().isBrokerContext();
    }

    /** Makes one of the broker's own sends, and remembers a failure. */
    <T> T track(Message message, Engine.Call<T> send) throws IOException {
        Refusal earlier = last.get();
        try {
            T result = send.call();
            // A second attempt at the same destination has succeeded.
            if (earlier != null && earlier.message.getRegionDestination() == message.getRegionDestination()) {
                last.remove();
            }
            return result;
        } catch (IOException e) {
            last.set(new Refusal(message, e));
            throw e;
        }
    }

    /** Runs the broker's code, and throws the failure of any send that it made and did not report. */
    void propagate(Runnable sending) throws IOException {
        last.remove();
        sending.run();
        Refusal refusal = last.get();
        last.remove();
        if (refusal != null) {
            throw refusal.cause;
        }
    }

    /** The dead letter of this message, if this thread has just failed to store one, and else null. */
    Message takeDeadLetter(MessageId id) {
        Refusal refusal = last.get();
        if (refusal == null || !refusal.message.getMessageId().equals(id)) {
            return null;
        }
        last.remove();
        Destination target = (Destination) refusal.message.getRegionDestination();
        return target != null && target.getActiveMQDestination().isDLQ() ? refusal.message : null;
    }
}
