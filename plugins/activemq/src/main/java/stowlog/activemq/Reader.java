package stowlog.activemq;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** Iterates over a native reader, with one JNI call for each page of entries. */
final class Reader implements AutoCloseable {
    static final int PAGE_ENTRIES = 200;

    private final Engine engine;
    private final long handle;
    private final int pageEntries;
    private ByteBuffer page = ByteBuffer.allocate(0);

    Reader(Engine engine, long handle, int pageEntries) {
        this.engine = engine;
        this.handle = handle;
        this.pageEntries = pageEntries;
    }

    Reader(Engine engine, long handle) {
        this(engine, handle, PAGE_ENTRIES);
    }

    /** All the entries of a reader that is known to be short. */
    static List<Entry> all(Engine engine, long handle) throws IOException {
        List<Entry> entries = new ArrayList<>();
        try (Reader reader = new Reader(engine, handle)) {
            for (Entry entry = reader.next(); entry != null; entry = reader.next()) {
                entries.add(entry);
            }
        }
        return entries;
    }

    /** The next entry, or null at the end. */
    Entry next() throws IOException {
        if (!page.hasRemaining()) {
            page = ByteBuffer.wrap(engine.watch(() -> Native.read(handle, pageEntries)));
        }
        return page.hasRemaining() ? new Entry(page) : null;
    }

    @Override
    public void close() {
        Native.release(handle);
    }
}
