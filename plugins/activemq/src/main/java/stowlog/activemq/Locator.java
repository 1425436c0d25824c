package stowlog.activemq;

import java.nio.ByteBuffer;

/** A message's id in stowlog. The order number grows with each message that the store takes, from 1. */
final class Locator {
    static final int BYTES = 3 * Long.BYTES;

    final long order;
    final long lane;
    final long sequence;

    Locator(long order, long lane, long sequence) {
        this.order = order;
        this.lane = lane;
        this.sequence = sequence;
    }

    static Locator read(ByteBuffer from) {
        return new Locator(from.getLong(), from.getLong(), from.getLong());
    }

    ByteBuffer write(ByteBuffer to) {
        return to.putLong(order).putLong(lane).putLong(sequence);
    }

    byte[] bytes() {
        return write(ByteBuffer.allocate(BYTES)).array();
    }

    @Override
    public boolean equals(Object other) {
        if (!(other instanceof Locator)) {
            return false;
        }
        Locator that = (Locator) other;
        return order == that.order && lane == that.lane && sequence == that.sequence;
    }

    @Override
    public int hashCode() {
        return Long.hashCode(order);
    }
}
