package stowlog.activemq;

import java.io.IOException;
import java.util.concurrent.TimeUnit;
import org.apache.activemq.store.ListenableFuture;

/** A write that has its place in the store's order. Exactly one of await, detach and future must follow. */
final class Write {
    private static final int ID_NUMBERS = 3;

    private final Engine engine;
    private final long[] ids;
    private final long handle;

    /** A native call that fills in the ids of its sends, and returns the handle of its write. */
    interface Submission {
        long submit(long[] ids) throws IOException;
    }

    Write(Engine engine, int sends, Submission submission) throws IOException {
        this.engine = engine;
        ids = new long[sends * ID_NUMBERS];
        handle = engine.watch(() -> submission.submit(ids));
    }

    /** The id of a send, or null past the most that a commit reports. */
    Locator id(int send) {
        int at = send * ID_NUMBERS;
        return ids[at] == 0 ? null : new Locator(ids[at], ids[at + 1], ids[at + 2]);
    }

    void await() throws IOException {
        long started = System.nanoTime();
        engine.run(() -> Native.awaitDurable(handle));
        engine.statistics.addWriteTime(TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - started));
    }

    /** Does not wait for it. It is durable by the time that any later write is. */
    void detach() {
        Native.release(handle);
    }

    ListenableFuture<Object> future() throws IOException {
        AddFuture future = new AddFuture();
        Native.onDone(handle, future);
        return future;
    }
}
