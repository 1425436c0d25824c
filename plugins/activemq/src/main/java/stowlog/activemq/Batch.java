package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.activemq.store.ListenableFuture;
import org.apache.activemq.util.ByteSequence;

/** Sends, acknowledgements and changes of metadata that cross into Rust in one call, and happen together. */
final class Batch {
    private static final int STEP_NUMBERS = 5;
    private static final int ID_NUMBERS = 3;
    private static final int SEND = 0;
    private static final int ACK = 1;
    private static final int PUT = 2;
    private static final int REMOVE = 3;

    private final Engine engine;
    private final List<byte[]> data = new ArrayList<>(3);
    private long[] steps = new long[2 * STEP_NUMBERS];
    private int count;
    private int sends;

    /** A write that has its place in the store's order. Exactly one of await, detach and future must follow. */
    record Write(Engine engine, long handle, long[] ids) {
        /** The id of a send, or null past the many that a commit reports. */
        Locator id(int send) {
            int at = send * ID_NUMBERS;
            return ids[at] == 0 ? null : new Locator(ids[at], ids[at + 1], ids[at + 2]);
        }

        void await() throws IOException {
            long started = System.nanoTime();
            engine.run(() -> Native.awaitDurable(handle));
            engine.statistics.addWriteTime(TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - started));
        }

        /** Lets it go on alone. It is durable by the time that any later write is. */
        void detach() {
            Native.release(handle);
        }

        void finish(boolean wait) throws IOException {
            if (wait) {
                await();
            } else {
                detach();
            }
        }

        ListenableFuture<Object> future() throws IOException {
            AddFuture future = new AddFuture();
            Native.onDone(handle, future);
            return future;
        }
    }

    Batch(Engine engine) {
        this.engine = engine;
    }

    /** Adds a send, which stays out of its destination until {@code dueMillis} unless that is zero. */
    Batch send(long destination, ByteSequence body, int priority, long dueMillis) {
        data.add(body.offset == 0 ? body.data : Arrays.copyOfRange(body.data, body.offset, body.offset + body.length));
        sends++;
        return step(SEND, destination, body.length, priority, dueMillis);
    }

    /** Adds an acknowledgement, which is left out if the message has gone by then. */
    Batch ack(long cursor, Locator locator) {
        return step(ACK, cursor, locator.order(), locator.lane(), locator.sequence());
    }

    Batch put(String key, byte[] value) {
        data.add(key.getBytes(UTF_8));
        data.add(value);
        return step(PUT, 0, 0, 0, 0);
    }

    Batch remove(String key) {
        data.add(key.getBytes(UTF_8));
        return step(REMOVE, 0, 0, 0, 0);
    }

    private Batch step(int kind, long target, long first, long second, long third) {
        int at = count++ * STEP_NUMBERS;
        if (at == steps.length) {
            steps = Arrays.copyOf(steps, 2 * at);
        }
        steps[at] = kind;
        steps[at + 1] = target;
        steps[at + 2] = first;
        steps[at + 3] = second;
        steps[at + 4] = third;
        return this;
    }

    Write commit() throws IOException {
        long[] ids = new long[sends * ID_NUMBERS];
        byte[][] arrays = data.toArray(byte[][]::new);
        return new Write(engine, engine.watch(() -> Native.commit(engine.handle, steps, count, arrays, ids)), ids);
    }

    /** Returns the handle of the prepared transaction. */
    long prepare(byte[] xid) throws IOException {
        return engine.watch(() -> Native.prepare(engine.handle, steps, count, data.toArray(byte[][]::new), xid));
    }

    static Write decide(Engine engine, long prepared, boolean commit, int sends) throws IOException {
        long[] ids = new long[sends * ID_NUMBERS];
        return new Write(engine, engine.watch(() -> Native.decide(prepared, commit, ids)), ids);
    }
}
