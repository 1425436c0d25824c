package stowlog.activemq;

import java.io.IOException;
import java.io.PrintStream;
import java.nio.channels.FileChannel;
import java.nio.channels.OverlappingFileLockException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.activemq.command.CommandTypes;
import org.apache.activemq.command.XATransactionId;
import org.apache.activemq.util.IOHelper;

/** The command that copies a stopped broker's store from KahaDB to stowlog, or back. */
public final class Migrate {
    private static final String USAGE = String.join("\n",
        "usage: java stowlog.activemq.Migrate FROM TO [--scheduler DIR]",
        "",
        "Copies a stopped broker's KahaDB directory to a new stowlog directory, or the other way.",
        "  FROM             the directory to read, which is left unchanged",
        "  TO               a new or empty directory",
        "  --scheduler DIR  KahaDB's directory of scheduled jobs: read with a KahaDB source, and else created");
    /** The copy is made in this folder of the target, so that one that was cut short is never taken for a store. */
    private static final String INCOMPLETE = "incomplete";

    private final Path from;
    private final Path to;
    private final Path scheduler;
    private final PrintStream out;
    private final boolean toStowlog;

    /** {@code scheduler} may be null. */
    Migrate(Path from, Path to, Path scheduler, PrintStream out) {
        this.from = from;
        this.to = to;
        this.scheduler = scheduler;
        this.out = out;
        toStowlog = Files.exists(from.resolve(OfflineKahaDb.INDEX_FILE));
    }

    /** Exits with 1 if the copy fails, and with 2 if the arguments are wrong. */
    public static void main(String[] args) {
        boolean hasScheduler = args.length == 4 && args[2].equals("--scheduler");
        if (args.length != 2 && !hasScheduler || args[0].startsWith("-") || args[1].startsWith("-")) {
            System.err.println(USAGE);
            System.exit(2);
        }
        try {
            new Migrate(Path.of(args[0]), Path.of(args[1]), hasScheduler ? Path.of(args[3]) : null, System.out).run();
        } catch (Exception e) {
            System.err.println("error: " + (e.getClass() == IOException.class ? e.getMessage() : e));
            System.exit(1);
        }
        System.exit(0);
    }

    void run() throws Exception {
        check();
        List<Path> targets = toStowlog || scheduler == null ? List.of(to) : List.of(to, scheduler);
        for (Path target : targets) {
            checkTarget(target);
        }
        Path lockFile = from.resolve(OfflineKahaDb.LOCK_FILE);
        try (FileChannel lock = Files.exists(lockFile) ? FileChannel.open(lockFile) : null) {
            if (lock != null && !tryLock(lock)) {
                throw new IOException(from + " is in use; stop the broker first");
            }
            Map<String, Long> counts = copyAndCompare();
            for (Path target : targets) {
                publish(target);
            }
            counts.forEach((what, count) -> out.printf("%12d  %s%n", count, what));
            out.println("The counts in " + from + " and " + to + " agree.");
            if (toStowlog && scheduler == null) {
                out.println("Scheduled jobs were not looked for. If the broker has any, copy again with --scheduler.");
            }
        } finally {
            targets.forEach(target -> IOHelper.delete(target.resolve(INCOMPLETE).toFile()));
        }
    }

    private void check() throws IOException {
        if (!toStowlog && !Files.isDirectory(from.resolve(StowlogPersistenceAdapter.STORE_FOLDER))) {
            throw new IOException(from + " is neither a KahaDB directory, with a " + OfflineKahaDb.INDEX_FILE
                + ", nor a stowlog one, with a folder named " + StowlogPersistenceAdapter.STORE_FOLDER);
        }
        if (toStowlog && scheduler != null && !Files.exists(scheduler.resolve(OfflineKahaDb.SCHEDULER_INDEX_FILE))) {
            throw new IOException(scheduler + " is not the directory of KahaDB's scheduler: it has no "
                + OfflineKahaDb.SCHEDULER_INDEX_FILE);
        }
        if (!toStowlog && scheduler != null && absolute(scheduler).equals(absolute(to))) {
            throw new IOException("the scheduler needs a directory other than " + to);
        }
    }

    private void checkTarget(Path target) throws IOException {
        if (absolute(target).startsWith(absolute(from))) {
            throw new IOException(target + " is inside the source, which is not to be changed");
        }
        if (Files.exists(target) && list(target).stream().anyMatch(entry -> !entry.endsWith("lost+found"))) {
            throw new IOException(target + " is not empty; move it away, or choose a new directory");
        }
    }

    private static Path absolute(Path path) {
        return path.toAbsolutePath().normalize();
    }

    /** A shared lock, which keeps a broker from starting and needs no right to write. */
    private static boolean tryLock(FileChannel file) throws IOException {
        try {
            return file.tryLock(0, Long.MAX_VALUE, true) != null;
        } catch (OverlappingFileLockException e) {
            return false;
        }
    }

    private Map<String, Long> copyAndCompare() throws Exception {
        Map<String, Long> expected;
        int version;
        try (OfflineStore source = openSource()) {
            List<XATransactionId> inDoubt = new ArrayList<>();
            source.adapter().createTransactionStore().recover((xid, messages, acks) -> inDoubt.add(xid));
            if (!inDoubt.isEmpty()) {
                throw new IOException("XA transactions are in doubt: " + inDoubt
                    + "; start the broker, and let their coordinator commit them or roll them back");
            }
            expected = Copier.counts(source);
            if (!toStowlog && scheduler == null && expected.get(Copier.JOBS) > 0) {
                throw new IOException(from + " has scheduled jobs; say where they go with --scheduler");
            }
            version = source.wireVersion();
            try (OfflineStore target = openTarget(version)) {
                new Copier(source, target, out).copy();
            }
        }
        try (OfflineStore target = openTarget(version)) {
            Map<String, Long> found = Copier.counts(target);
            if (!found.equals(expected)) {
                Map<String, Long> missing = new TreeMap<>(expected);
                missing.entrySet().removeAll(found.entrySet());
                found.entrySet().removeAll(expected.entrySet());
                throw new IOException("the counts differ: the source has " + missing + ", and the copy " + found);
            }
        }
        return expected;
    }

    private OfflineStore openSource() throws Exception {
        int version = CommandTypes.PROTOCOL_STORE_VERSION;
        if (!toStowlog) {
            return new OfflineStowlog(from, true, version);
        }
        Path scratch = to.resolve(INCOMPLETE);
        return new OfflineKahaDb(OfflineKahaDb.workingCopy(from, scratch.resolve("source")),
            scheduler == null ? null : OfflineKahaDb.workingCopy(scheduler, scratch.resolve("scheduler")), version);
    }

    private OfflineStore openTarget(int version) throws Exception {
        return toStowlog ? new OfflineStowlog(copyIn(to), false, version)
            : new OfflineKahaDb(copyIn(to), scheduler == null ? null : copyIn(scheduler), version);
    }

    private static Path copyIn(Path target) {
        return target.resolve(INCOMPLETE).resolve("copy");
    }

    private static void publish(Path target) throws IOException {
        for (Path entry : list(copyIn(target))) {
            sync(entry);
            Files.move(entry, target.resolve(entry.getFileName()));
        }
        sync(target);
        sync(absolute(target).getParent());
    }

    private static void sync(Path path) throws IOException {
        try (FileChannel channel = FileChannel.open(path)) {
            channel.force(true);
        }
    }

    private static List<Path> list(Path directory) throws IOException {
        try (Stream<Path> entries = Files.list(directory)) {
            return entries.collect(Collectors.toList());
        }
    }
}
