import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Locale;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;

/**
 * The load that a Java store gets: threads that each write a batch, wait for its sync, and go on.
 *
 * <p>One JVM serves many runs, so that it stays warm. Each line of input asks for one, and gets a line of JSON:
 * {@code WORKLOAD SIZE WRITERS BATCH SECONDS SETTING DIRECTORY}, separated by tabs.
 */
record Load(String workload, int size, int writers, int batch, double seconds, String setting, File directory) {
    private static final int BODIES = 1024;

    /** A durable store with a stream of numbered messages for each writer. */
    interface Store {
        /** Only the last message of a batch has {@code sync}, and that call returns once all are durable. */
        void append(int writer, long sequence, byte[] body, boolean sync) throws Exception;

        /** Receives and acknowledges messages, without waiting for the disk. */
        void consume(int writer, long first, int count) throws Exception;

        void close() throws Exception;
    }

    interface Opener {
        Store open(Load load) throws Exception;
    }

    private interface Work {
        long run(int writer) throws Exception;
    }

    static void serve(Opener opener) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split("\t");
            var load = new Load(words[0], Integer.parseInt(words[1]), Integer.parseInt(words[2]),
                    Integer.parseInt(words[3]), Double.parseDouble(words[4]), words[5], new File(words[6]));
            Store store = opener.open(load);
            String figures = load.measure(store);
            store.close();
            System.out.println(figures);
        }
    }

    private String measure(Store store) throws Exception {
        var random = new Random(1);
        byte[][] bodies = new byte[BODIES][size];
        for (byte[] body : bodies) {
            random.nextBytes(body);
        }
        long[] sent = new long[writers];
        Work write = writer -> sent[writer] = write(store, writer, bodies);
        if (!workload.equals("drain")) {
            return time(write);
        }
        time(write);
        return time(writer -> {
            for (long first = 1; first <= sent[writer]; first += batch) {
                store.consume(writer, first, batch);
            }
            return sent[writer];
        });
    }

    private long write(Store store, int writer, byte[][] bodies) throws Exception {
        long sent = 0;
        for (long end = System.nanoTime() + (long) (seconds * 1e9); System.nanoTime() < end; sent += batch) {
            for (int place = 1; place <= batch; place++) {
                store.append(writer, sent + place, bodies[(int) ((sent + place) % BODIES)], place == batch);
            }
            if (workload.equals("both")) {
                store.consume(writer, sent + 1, batch);
            }
        }
        return sent;
    }

    private String time(Work work) throws Exception {
        var tasks = new ArrayList<Callable<Long>>();
        for (int number = 0; number < writers; number++) {
            int writer = number;
            tasks.add(() -> work.run(writer));
        }
        var threads = Executors.newFixedThreadPool(writers);
        double messages = 0;
        long writtenBefore = writtenBytes();
        long started = System.nanoTime();
        try {
            for (var done : threads.invokeAll(tasks)) {
                messages += done.get();
            }
        } finally {
            threads.shutdown();
        }
        return String.format(Locale.ROOT, "{\"messages_per_second\":%f,\"written_per_body_byte\":%f}",
                messages * 1e9 / (System.nanoTime() - started), (writtenBytes() - writtenBefore) / (messages * size));
    }

    private static long writtenBytes() throws Exception {
        return Long.parseLong(Files.readString(Path.of("/proc/self/io")).split("\nwrite_bytes: ")[1].split("\n")[0]);
    }
}
