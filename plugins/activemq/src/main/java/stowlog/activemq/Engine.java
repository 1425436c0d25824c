package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.apache.activemq.openwire.OpenWireFormat;
import org.apache.activemq.store.PersistenceAdapterStatistics;
import org.apache.activemq.util.ByteSequence;

/** One opening of a stowlog store, and what all the adapter's parts share of it. */
final class Engine {
    private static final String WIRE_VERSION_KEY = "openwire-version";
    /** The broker asks for the size before every send, and can do with one that is this old. */
    private static final long SIZE_AGE_NANOS = TimeUnit.MILLISECONDS.toNanos(100);

    final long handle;
    final boolean readOnly;
    /** The version of OpenWire that messages are kept in. It is fixed when the store is created. */
    final int wireVersion;
    final PersistenceAdapterStatistics statistics;
    final ProducerMarks marks;
    final Redeliveries redeliveries;

    private final Consumer<IOException> onFailure;
    private final ThreadLocal<OpenWireFormat> formats;
    private volatile Usage usage;

    /** The size and the damage of the store at one time. */
    record Usage(long fileBytes, long liveBytes, long damagedReads, long atNanos) {
    }

    /** A call into the library. */
    interface Call<T> {
        T call() throws IOException;
    }

    /** A call into the library that has no result. */
    interface Action {
        void run() throws IOException;
    }

    /** Takes over an open store. {@code newWireVersion} counts only if the store is new. */
    Engine(long handle, boolean readOnly, int newWireVersion, PersistenceAdapterStatistics statistics,
            Consumer<IOException> onFailure) throws IOException {
        this.handle = handle;
        this.readOnly = readOnly;
        this.statistics = statistics;
        this.onFailure = onFailure;
        List<Entry> stored = metadata(WIRE_VERSION_KEY);
        wireVersion = stored.isEmpty() ? newWireVersion : Integer.parseInt(stored.get(0).bodyText());
        if (stored.isEmpty() && !readOnly) {
            new Batch(this).put(WIRE_VERSION_KEY, Integer.toString(wireVersion).getBytes(UTF_8)).commit().await();
        }
        formats = ThreadLocal.withInitial(() -> new OpenWireFormat(wireVersion));
        marks = new ProducerMarks(metadata(ProducerMarks.PREFIX));
        redeliveries = new Redeliveries(this);
        // The handler may close the store, which waits for the callback thread.
        Native.onStop(handle, cause -> CompletableFuture.runAsync(() -> report(new IOException(cause))));
    }

    List<Entry> metadata(String prefix) throws IOException {
        return Reader.all(this, Native.metadata(handle, prefix.getBytes(UTF_8)));
    }

    ByteSequence encode(Object command) throws IOException {
        return formats.get().marshal(command);
    }

    <T> T decode(ByteSequence bytes, Class<T> type) throws IOException {
        Object command = formats.get().unmarshal(bytes);
        if (type.isInstance(command)) {
            return type.cast(command);
        }
        throw new IOException("the store holds something that is not an ActiveMQ " + type.getSimpleName());
    }

    Usage usage() throws IOException {
        Usage known = usage;
        long now = System.nanoTime();
        if (known == null || now - known.atNanos > SIZE_AGE_NANOS) {
            long[] figures = new long[3];
            Native.storeStats(handle, figures);
            known = new Usage(figures[0], figures[1], figures[2], now);
            usage = known;
        }
        return known;
    }

    /** Makes a call, and tells the broker if it fails because the store has stopped. A refusal only throws. */
    <T> T watch(Call<T> call) throws IOException {
        try {
            return call.call();
        } catch (IOException e) {
            if (Native.hasFailed(handle)) {
                report(e);
            }
            throw e;
        }
    }

    void run(Action action) throws IOException {
        watch(() -> {
            action.run();
            return null;
        });
    }

    /** Tells the broker that it cannot go on with this opening of the store. */
    void report(IOException failure) {
        onFailure.accept(failure);
    }

    /** For the methods of ActiveMQ's interfaces that declare no exception. */
    static <T> T unchecked(Call<T> call) {
        try {
            return call.call();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
