package stowlog.activemq;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.PriorityQueue;

/** Reads the messages that any of several backlogs has, each once, by priority or in the order sent. */
final class MergedReader implements AutoCloseable {
    /** With many subscriptions each reads ahead less, so that together they take about this many pages. */
    private static final int MAX_PAGES = 8;

    private final List<Reader> readers = new ArrayList<>();
    private final PriorityQueue<Head> heads;
    private boolean started;

    private record Head(Entry entry, Reader reader) {
        long order() {
            return entry.locator().order();
        }
    }

    MergedReader(Collection<Backlog> backlogs, long fromOrder, boolean byPriority) throws IOException {
        heads = new PriorityQueue<>(
            Comparator.<Head>comparingInt(head -> byPriority ? -head.entry.tag() : 0).thenComparingLong(Head::order));
        int pageEntries = Reader.PAGE_ENTRIES * MAX_PAGES / Math.max(MAX_PAGES, backlogs.size());
        try {
            for (Backlog backlog : backlogs) {
                readers.add(backlog.read(fromOrder, byPriority, pageEntries));
            }
        } catch (IOException e) {
            close();
            throw e;
        }
    }

    /** The next message, or null at the end. */
    Entry next() throws IOException {
        if (!started) {
            started = true;
            for (Reader reader : readers) {
                advance(reader);
            }
        }
        Head first = heads.peek();
        while (!heads.isEmpty() && heads.peek().order() == first.order()) {
            advance(heads.poll().reader);
        }
        return first == null ? null : first.entry;
    }

    private void advance(Reader reader) throws IOException {
        Entry entry = reader.next();
        if (entry != null) {
            heads.add(new Head(entry, reader));
        }
    }

    @Override
    public void close() {
        readers.forEach(Reader::close);
    }
}
