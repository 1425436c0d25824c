package stowlog.activemq;

import java.io.IOException;
import java.util.Arrays;
import java.util.NavigableMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.TimeUnit;
import org.apache.activemq.command.Message;
import org.apache.activemq.util.ByteSequence;

/** The messages of a queue or of a durable subscription, and how far the broker has paged through them. */
final class Backlog {
    static final int PRIORITIES = 10;

    final long cursor;

    private final DestinationStore store;
    /** The order number at which each priority resumes. */
    private final long[] next = new long[PRIORITIES];
    /** Messages that paging may pass before they can be seen, because a prepared transaction holds them. */
    private final NavigableMap<Long, Locator> late = new ConcurrentSkipListMap<>();
    private volatile int pass;
    private volatile boolean ended;

    /** The unacknowledged messages, their bytes, and how many of them prepared transactions hold. */
    record Depth(long messages, long bytes, long held) {
    }

    /** Takes a message from a page, and says whether it wants another. */
    interface Taker {
        boolean take(Message message) throws Exception;
    }

    Backlog(DestinationStore store, long cursor) {
        this.store = store;
        this.cursor = cursor;
    }

    Depth depth() throws IOException {
        long[] figures = new long[3];
        if (!ended) {
            store.engine.run(() -> Native.cursorStats(cursor, figures));
        }
        return new Depth(figures[0], figures[1], figures[2]);
    }

    /** The message, or null if it has been acknowledged or is held. */
    Message load(Locator locator) throws IOException {
        if (ended) {
            return null;
        }
        byte[] body = store.engine.watch(() -> Native.get(cursor, locator.order(), locator.lane(), locator.sequence()));
        return body == null ? null : store.decode(locator, new ByteSequence(body));
    }

    void ack(Locator locator, boolean wait) throws IOException {
        if (!ended) {
            store.engine.run(() -> Native.ack(cursor, locator.order(), locator.lane(), locator.sequence(), wait));
        }
    }

    /** Gives up the cursor once it has been deleted. The broker may still ask about it, and finds it empty. */
    synchronized void end() {
        ended = true;
        Native.release(cursor);
    }

    /** Reads from an order number on, and leaves the paging as it is. */
    Reader read(long fromOrder, boolean byPriority, int pageEntries) throws IOException {
        long[] from = new long[PRIORITIES];
        Arrays.fill(from, fromOrder);
        return new Reader(store.engine, Native.browse(cursor, from, byPriority), pageEntries);
    }

    /** Hands over the next messages, until the taker has had enough. It is expected to want {@code count}. */
    synchronized void page(int count, Taker taker) throws Exception {
        if (ended || !pageLate(taker)) {
            return;
        }
        boolean byPriority = store.isPrioritizedMessages();
        long started = System.nanoTime();
        try (Reader reader = new Reader(store.engine, Native.browse(cursor, next, byPriority), count)) {
            // The reader's horizon is fixed by now, so this covers every add that it can see.
            long unannounced = store.firstUnannounced();
            for (Entry entry = reader.next(); entry != null; entry = reader.next()) {
                long order = entry.locator().order();
                if (order < unannounced) {
                    next[entry.tag()] = order + 1;
                    late.remove(order);
                    if (!taker.take(store.decode(entry.locator(), entry.body()))) {
                        break;
                    }
                } else if (!byPriority) {
                    break;
                }
            }
        }
        store.engine.statistics.addReadTime(TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - started));
    }

    private boolean pageLate(Taker taker) throws Exception {
        for (Locator locator : late.headMap(Arrays.stream(next).max().orElseThrow()).values()) {
            Message message = load(locator);
            if (message != null && locator.order() < next[DestinationStore.priority(message)]) {
                late.remove(locator.order());
                if (!taker.take(message)) {
                    return false;
                }
            }
        }
        return true;
    }

    /** Has paging hand this message over once, even if it has gone past by the time that the message can be seen. */
    void expect(Locator locator) {
        late.put(locator.order(), locator);
    }

    synchronized void resumeAt(long order) {
        Arrays.fill(next, order);
    }

    synchronized void rewind() {
        resumeAt(0);
        pass++;
    }

    /** How often paging has started again. */
    int pass() {
        return pass;
    }
}
