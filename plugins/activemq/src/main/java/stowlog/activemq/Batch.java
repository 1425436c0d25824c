package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.activemq.store.ListenableFuture;
import org.apache.activemq.util.ByteSequence;

/** Sends, acknowledgements and changes of metadata that cross into Rust in one call, and happen together. */
final class Batch {
    /** The most that a step takes, apart from its key and value. */
    private static final int STEP_BYTES = 40;
    private static final int ID_NUMBERS = 3;
    private static final byte SEND = 0;
    private static final byte ACK = 1;
    private static final byte PUT = 2;
    private static final byte REMOVE = 3;

    private final Engine engine;
    /** All but the bodies, since each array that crosses into Rust costs several calls back into the JVM. */
    private ByteBuffer steps = ByteBuffer.allocate(STEP_BYTES * 4);
    private final List<byte[]> bodies = new ArrayList<>(1);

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
        bodies.add(body.data);
        step(SEND, 0).putLong(destination).putInt(body.offset).putInt(body.length).put((byte) priority)
            .putLong(dueMillis);
        return this;
    }

    /** Adds an acknowledgement, which is left out if the message has gone by then. */
    Batch ack(long cursor, Locator locator) {
        step(ACK, 0).putLong(cursor).putLong(locator.order()).putLong(locator.lane()).putLong(locator.sequence());
        return this;
    }

    Batch put(String key, byte[] value) {
        byte[] name = key.getBytes(UTF_8);
        step(PUT, name.length + value.length).putInt(name.length).put(name).putInt(value.length).put(value);
        return this;
    }

    Batch remove(String key) {
        byte[] name = key.getBytes(UTF_8);
        step(REMOVE, name.length).putInt(name.length).put(name);
        return this;
    }

    private ByteBuffer step(byte kind, int moreBytes) {
        if (steps.remaining() < STEP_BYTES + moreBytes) {
            steps = ByteBuffer.allocate(2 * steps.capacity() + moreBytes).put(steps.flip());
        }
        return steps.put(kind);
    }

    Write commit() throws IOException {
        long[] ids = new long[bodies.size() * ID_NUMBERS];
        byte[][] arrays = bodies.toArray(byte[][]::new);
        long write = engine.watch(() -> Native.commit(engine.handle, steps.array(), steps.position(), arrays, ids));
        return new Write(engine, write, ids);
    }

    /** Returns the handle of the prepared transaction. */
    long prepare(byte[] xid) throws IOException {
        byte[][] arrays = bodies.toArray(byte[][]::new);
        return engine.watch(() -> Native.prepare(engine.handle, steps.array(), steps.position(), arrays, xid));
    }

    static Write decide(Engine engine, long prepared, boolean commit, int sends) throws IOException {
        long[] ids = new long[sends * ID_NUMBERS];
        return new Write(engine, engine.watch(() -> Native.decide(prepared, commit, ids)), ids);
    }
}
