package stowlog.activemq;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;
import org.apache.activemq.broker.scheduler.Job;
import org.apache.activemq.broker.scheduler.JobListener;
import org.apache.activemq.broker.scheduler.JobScheduler;
import org.apache.activemq.util.ByteSequence;
import org.apache.activemq.util.IdGenerator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One job scheduler. Each job is a delayed message, so stowlog keeps the timers, and jobs take no memory while they
 * wait. A job that has fallen due is in the scheduler's queue, from which one thread runs it.
 */
final class Scheduler implements JobScheduler {
    /** No destination of the broker's has a comma in its name, since that joins the parts of a composite. */
    static final String QUEUE_PREFIX = "jobs,";
    private static final Logger LOG = LoggerFactory.getLogger(Scheduler.class);
    private static final IdGenerator IDS = new IdGenerator();
    /** A job may be held up by flow control, which must not keep the broker from stopping. */
    private static final long STOP_PATIENCE_SECONDS = 3;
    private static final long RETRY_SECONDS = 5;

    private final Engine engine;
    private final String name;
    private final long queue;
    private final List<JobListener> listeners = new CopyOnWriteArrayList<>();
    /** Held while a job runs and is replaced by its next run, so that listing and removing see it exactly once. */
    private final ReentrantLock running = new ReentrantLock(true);
    /** The thread that runs jobs. One that finds another here, or none, ends. */
    private volatile Thread dispatcher;

    private record Found(Locator locator, boolean waiting, ScheduledJob job) {
    }

    /** Is shown each job, and says whether to go on. */
    private interface Visitor {
        boolean visit(Found found) throws IOException;
    }

    Scheduler(Engine engine, String name) throws IOException {
        this.engine = engine;
        this.name = name;
        queue = Native.destination(engine.handle, QUEUE_PREFIX + name, false);
    }

    @Override
    public String getName() {
        return name;
    }

    @Override
    public synchronized void startDispatching() {
        if (dispatcher == null) {
            dispatcher = new Thread(this::dispatch, "JobScheduler:" + name);
            dispatcher.setDaemon(true);
            dispatcher.start();
        }
    }

    @Override
    public synchronized void stopDispatching() throws InterruptedException {
        dispatcher = null;
        if (running.tryLock(STOP_PATIENCE_SECONDS, TimeUnit.SECONDS)) {
            running.unlock();
        }
    }

    void delete() throws IOException, InterruptedException {
        stopDispatching();
        Native.delete(queue);
        Native.release(queue);
    }

    private void dispatch() {
        while (dispatcher == Thread.currentThread()) {
            try {
                engine.run(() -> Native.awaitMessage(queue));
                runDue();
            } catch (IOException e) {
                // A full disk ends here, and the job is kept. If the store has stopped, the broker has been told.
                if (dispatcher == Thread.currentThread()) {
                    LOG.error("The scheduler {} is held up: {}", name, e.getMessage());
                    LockSupport.parkNanos(TimeUnit.SECONDS.toNanos(RETRY_SECONDS));
                }
            }
        }
    }

    /** Runs a page of the jobs that are due. */
    private void runDue() throws IOException {
        running.lock();
        try (Reader reader = due()) {
            for (int count = 0; count < Reader.PAGE_ENTRIES && dispatcher == Thread.currentThread(); count++) {
                Entry entry = reader.next();
                if (entry == null) {
                    return;
                }
                run(entry.locator(), ScheduledJob.decode(entry.body()));
            }
        } finally {
            running.unlock();
        }
    }

    private void run(Locator locator, ScheduledJob job) throws IOException {
        long now = System.currentTimeMillis();
        Batch batch = new Batch(engine).ack(queue, locator);
        if (job.getCronEntry().isEmpty() || job.getRepeat() == 0) {
            for (JobListener listener : listeners) {
                try {
                    listener.scheduledJob(job.getJobId(), new ByteSequence(job.getPayload()));
                } catch (RuntimeException e) {
                    LOG.error("A listener failed on the job {}", job.getJobId(), e);
                }
            }
            // Stopping has given up waiting for this send, which may have failed. The job runs again next time.
            if (dispatcher != Thread.currentThread() && !running.hasQueuedThreads()) {
                return;
            }
        } else {
            // A cron entry with repeats starts a series of runs at each of its times.
            ScheduledJob.Timing series = ScheduledJob.Timing.first("", job.getDelay(), job.getPeriod(),
                job.getRepeat(), now);
            add(batch, new ScheduledJob(IDS.generateId(), series, job.getPayload()));
        }
        ScheduledJob.Timing next = job.timing.next(now);
        if (next != null) {
            add(batch, new ScheduledJob(job.getJobId(), next, job.getPayload()));
        }
        batch.commit().detach();
    }

    private Batch add(Batch batch, ScheduledJob job) throws IOException {
        return batch.send(queue, job.encode(), 0, job.timing.due());
    }

    private Reader due() throws IOException {
        return new Reader(engine, Native.browse(queue, new long[Backlog.PRIORITIES], false), Reader.PAGE_ENTRIES);
    }

    @Override
    public void addListener(JobListener listener) {
        listeners.add(listener);
    }

    @Override
    public void removeListener(JobListener listener) {
        listeners.remove(listener);
    }

    @Override
    public void schedule(String jobId, ByteSequence payload, long delay) throws IOException {
        schedule(jobId, payload, "", delay, 0, 0);
    }

    @Override
    public void schedule(String jobId, ByteSequence payload, String cron) throws IOException {
        schedule(jobId, payload, cron, 0, 0, 0);
    }

    @Override
    public void schedule(String jobId, ByteSequence payload, String cron, long delay, long period, int repeat)
            throws IOException {
        ScheduledJob.Timing timing = ScheduledJob.Timing.first(
            Objects.requireNonNullElse(cron, ""), delay, period, repeat, System.currentTimeMillis());
        byte[] bytes = Arrays.copyOfRange(payload.data, payload.offset, payload.offset + payload.length);
        add(new Batch(engine), new ScheduledJob(jobId, timing, bytes)).commit().await();
    }

    /** The waiting jobs come first, so one that falls due meanwhile may be shown twice but is never missed. */
    private void visit(Visitor visitor) throws IOException {
        running.lock();
        try {
            for (boolean waiting : new boolean[] {true, false}) {
                try (Reader reader = waiting ? new Reader(engine, Native.delayed(queue), Reader.PAGE_ENTRIES) : due()) {
                    for (Entry entry = reader.next(); entry != null; entry = reader.next()) {
                        if (!visitor.visit(new Found(entry.locator(), waiting, ScheduledJob.decode(entry.body())))) {
                            return;
                        }
                    }
                }
            }
        } finally {
            running.unlock();
        }
    }

    /** Says whether it removed the job. One that has just fallen due is met again in the queue. */
    private boolean remove(Found found) throws IOException {
        Locator at = found.locator;
        if (found.waiting) {
            return engine.watch(() -> Native.cancel(queue, at.order(), at.lane(), at.sequence()));
        }
        new Batch(engine).ack(queue, at).commit().await();
        return true;
    }

    @Override
    public void remove(String jobId) throws IOException {
        visit(found -> !(found.job.getJobId().equals(jobId) && remove(found)));
    }

    @Override
    public void remove(long time) throws IOException {
        removeAllJobs(time, time);
    }

    @Override
    public void removeAllJobs() throws IOException {
        removeAllJobs(Long.MIN_VALUE, Long.MAX_VALUE);
    }

    @Override
    public void removeAllJobs(long start, long finish) throws IOException {
        visit(found -> {
            if (start <= found.job.timing.due() && found.job.timing.due() <= finish) {
                remove(found);
            }
            return true;
        });
    }

    @Override
    public long getNextScheduleTime() throws IOException {
        AtomicLong first = new AtomicLong(-1);
        visit(found -> {
            first.accumulateAndGet(found.job.timing.due(), (least, due) -> least < 0 ? due : Math.min(least, due));
            return true;
        });
        return first.get();
    }

    @Override
    public List<Job> getNextScheduleJobs() throws IOException {
        long next = getNextScheduleTime();
        return getAllJobs(next, next);
    }

    @Override
    public List<Job> getAllJobs() throws IOException {
        return getAllJobs(Long.MIN_VALUE, Long.MAX_VALUE);
    }

    @Override
    public List<Job> getAllJobs(long start, long finish) throws IOException {
        Map<String, ScheduledJob> jobs = new LinkedHashMap<>();
        visit(found -> {
            if (start <= found.job.timing.due() && found.job.timing.due() <= finish) {
                jobs.put(found.job.getJobId() + "@" + found.job.timing.due(), found.job);
            }
            return true;
        });
        return new ArrayList<>(
            jobs.values().stream().sorted(Comparator.comparingLong(job -> job.timing.due())).toList());
    }
}
