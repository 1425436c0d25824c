package stowlog.activemq;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import org.apache.activemq.broker.scheduler.CronParser;
import org.apache.activemq.broker.scheduler.Job;
import org.apache.activemq.broker.scheduler.JobSupport;
import org.apache.activemq.util.ByteSequence;

/** A job of the broker's scheduler, and its form as the body of a stowlog message. */
final class ScheduledJob implements Job {
    final Timing timing;

    private final String id;
    private final byte[] payload;
    private String destinationName;

    /** When a job runs. The times are in milliseconds, and a negative {@code repeat} means for ever. */
    static final class Timing {
        /**
         * Every wait starts this long after the job is scheduled; KahaDB rounds the start up by as much. The
         * broker's redelivery plug-in schedules a copy of a message, and only then acknowledges the original. A copy
         * that came back at once would be dropped as a duplicate.
         */
        static final long START_DELAY_MILLIS = 500;

        final long due;
        private final String cron;
        private final long start;
        private final long delay;
        private final long period;
        private final int repeat;
        private final int runs;

        private Timing(String cron, long start, long delay, long period, int repeat, int runs, long due) {
            this.cron = cron;
            this.start = start;
            this.delay = delay;
            this.period = period;
            this.repeat = repeat;
            this.runs = runs;
            this.due = due;
        }

        /** The first run comes after the delay, or else the period, from the cron entry's next time or the start. */
        static Timing first(String cron, long delay, long period, int repeat, long now) throws IOException {
            long start = now + START_DELAY_MILLIS;
            long from = cron.isEmpty() ? start : nextOfCron(cron, start);
            return new Timing(cron, start, delay, period, repeat, 0, later(from, delay > 0 ? delay : period));
        }

        /** The run that follows one at {@code now}, or null. A cron job keeps its repeats for each of its times. */
        Timing next(long now) throws IOException {
            if (cron.isEmpty()) {
                int left = repeat > 0 ? repeat - 1 : repeat;
                return repeat == 0 ? null : new Timing(cron, start, delay, period, left, runs + 1, later(now, period));
            }
            long next = nextOfCron(cron, now);
            return next > now ? new Timing(cron, start, delay, period, repeat, runs + 1, next) : null;
        }

        /** A client chooses the wait, so it may be negative, or large enough to overflow. */
        private static long later(long time, long wait) {
            return time + Math.max(0, Math.min(wait, Long.MAX_VALUE - time));
        }

        private static long nextOfCron(String cron, long now) throws IOException {
            try {
                return CronParser.getNextScheduledTime(cron, now);
            } catch (Exception e) {
                // The parser's exception is in javax.jms or jakarta.jms, depending on the broker's version.
                throw new IOException("the cron entry \"" + cron + "\" is malformed: " + e.getMessage(), e);
            }
        }
    }

    ScheduledJob(String id, Timing timing, byte[] payload) {
        this.id = id;
        this.timing = timing;
        this.payload = payload;
    }

    static ScheduledJob decode(ByteSequence body) throws IOException {
        DataInputStream in = new DataInputStream(new ByteArrayInputStream(body.data, body.offset, body.length));
        String id = in.readUTF();
        Timing timing = new Timing(
            in.readUTF(), in.readLong(), in.readLong(), in.readLong(), in.readInt(), in.readInt(), in.readLong());
        return new ScheduledJob(id, timing, in.readAllBytes());
    }

    ByteSequence encode() throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        DataOutputStream out = new DataOutputStream(bytes);
        out.writeUTF(id);
        out.writeUTF(timing.cron);
        out.writeLong(timing.start);
        out.writeLong(timing.delay);
        out.writeLong(timing.period);
        out.writeInt(timing.repeat);
        out.writeInt(timing.runs);
        out.writeLong(timing.due);
        out.write(payload);
        return new ByteSequence(bytes.toByteArray());
    }

    boolean isDueBetween(long first, long last) {
        return first <= timing.due && timing.due <= last;
    }

    @Override
    public String getJobId() {
        return id;
    }

    @Override
    public int getRepeat() {
        return timing.repeat;
    }

    @Override
    public long getStart() {
        return timing.start;
    }

    @Override
    public long getDelay() {
        return timing.delay;
    }

    @Override
    public long getPeriod() {
        return timing.period;
    }

    @Override
    public String getCronEntry() {
        return timing.cron;
    }

    @Override
    public byte[] getPayload() {
        return payload;
    }

    @Override
    public String getStartTime() {
        return JobSupport.getDateTime(timing.start);
    }

    @Override
    public String getNextExecutionTime() {
        return JobSupport.getDateTime(timing.due);
    }

    @Override
    public int getExecutionCount() {
        return timing.runs;
    }

    @Override
    public String getDestinationName() {
        return destinationName;
    }

    @Override
    public void setDestinationName(String destinationName) {
        this.destinationName = destinationName;
    }
}
