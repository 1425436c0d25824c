package stowlog.activemq;

import java.nio.ByteBuffer;
import java.util.Arrays;

/**
 * The locators of 64 consecutive sequence ids of one producer: one value in the {@link IdIndex}.
 *
 * <p>Each entry is stored as its slot, in one byte, and then the differences between its order, lane and sequence
 * and those of the entry before, as zigzag varints. That is usually four bytes.
 */
final class IdBlock {
    static final int SLOT_BITS = 6;
    private static final int SLOTS = 1 << SLOT_BITS;
    private static final int MAX_ENTRY_BYTES = 31;
    private static final Locator ORIGIN = new Locator(0, 0, 0);

    final Locator[] locators = new Locator[SLOTS];
    /** The value that the store has: empty if it has none, and null if that is not known. */
    byte[] stored;
    /** Whether the next flush must look at it. */
    boolean dirty;

    /** {@code value} is null for a new block. */
    IdBlock(byte[] value) {
        stored = value == null ? new byte[0] : value;
        Locator last = ORIGIN;
        for (ByteBuffer in = ByteBuffer.wrap(stored); in.hasRemaining();) {
            int slot = slot(in.get());
            last = new Locator(last.order + read(in), last.lane + read(in), last.sequence + read(in));
            locators[slot] = last;
        }
    }

    static int slot(long producerSequence) {
        return (int) (producerSequence & SLOTS - 1);
    }

    int size() {
        int size = 0;
        for (Locator locator : locators) {
            size += locator == null ? 0 : 1;
        }
        return size;
    }

    byte[] encode() {
        ByteBuffer out = ByteBuffer.allocate(size() * MAX_ENTRY_BYTES);
        Locator last = ORIGIN;
        for (int slot = 0; slot < SLOTS; slot++) {
            Locator locator = locators[slot];
            if (locator != null) {
                out.put((byte) slot);
                write(out, locator.order - last.order);
                write(out, locator.lane - last.lane);
                write(out, locator.sequence - last.sequence);
                last = locator;
            }
        }
        return Arrays.copyOf(out.array(), out.position());
    }

    private static void write(ByteBuffer out, long number) {
        long rest = number << 1 ^ number >> Long.SIZE - 1;
        for (; (rest & ~0x7fL) != 0; rest >>>= 7) {
            out.put((byte) (rest | 0x80));
        }
        out.put((byte) rest);
    }

    private static long read(ByteBuffer in) {
        long zigzag = 0;
        for (int shift = 0;; shift += 7) {
            byte next = in.get();
            zigzag |= (next & 0x7fL) << shift;
            if (next >= 0) {
                return zigzag >>> 1 ^ -(zigzag & 1);
            }
        }
    }
}
