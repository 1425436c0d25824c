package stowlog.activemq;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.toList;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import jakarta.jms.DeliveryMode;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.apache.activemq.ScheduledMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;
import org.junit.Rule;
import org.junit.Test;

/** From KahaDB to stowlog and back, with a real broker at each end. */
public class MigrationGoesBothWaysTest {
    private static final String HIGH = "n >= 5";

    @Rule
    public final Embedded broker = new Embedded();

    private void startKahaDb(String directory) throws Exception {
        KahaDBPersistenceAdapter adapter = new KahaDBPersistenceAdapter();
        adapter.setJournalMaxFileLength(32 << 10);
        broker.restart(adapter, directory, directory + "-jobs");
    }

    private String migrate(String from, String to, String scheduler) throws Exception {
        ByteArrayOutputStream out = new ByteArrayOutputStream();
        new Migrate(broker.path(from), broker.path(to), scheduler == null ? null : broker.path(scheduler),
            new PrintStream(out, true, UTF_8)).run();
        return out.toString(UTF_8);
    }

    private void refused(String cause, String from, String to, String scheduler) {
        String message = assertThrows(IOException.class, () -> migrate(from, to, scheduler)).getMessage();
        assertTrue(message, message.contains(cause));
    }

    private Map<Path, Integer> fingerprint(String... directories) throws IOException {
        Map<Path, Integer> hashes = new TreeMap<>();
        for (String directory : directories) {
            try (Stream<Path> files = Files.walk(broker.path(directory))) {
                for (Path file : files.filter(Files::isRegularFile).collect(toList())) {
                    hashes.put(file, Arrays.hashCode(Files.readAllBytes(file)));
                }
            }
        }
        return hashes;
    }

    private void fillKahaDb() throws Exception {
        startKahaDb("kahadb");
        Session transacted = broker.connection.createSession(true, Session.SESSION_TRANSACTED);
        Clients.send(transacted, Embedded.QUEUE, Clients.range(0, 600));
        transacted.commit();
        for (String name : List.of("behind", "ahead")) {
            broker.subscribe(name, null).close();
        }
        broker.subscribe("high", HIGH).close();
        broker.send(Embedded.TOPIC, 0, 8);
        broker.expect("ahead", null, Clients.range(0, 8));
        broker.send(Embedded.TOPIC, 8, 300);
        broker.schedule(1, Map.of(ScheduledMessage.AMQ_SCHEDULED_DELAY, TimeUnit.DAYS.toMillis(900)));
        broker.schedule(2, Map.of(ScheduledMessage.AMQ_SCHEDULED_CRON, "0 0 1 1 *"));
    }

    private void expectAll(long sentMillis) throws Exception {
        broker.expect(Clients.range(0, 600));
        broker.expect("behind", null, Clients.range(0, 300));
        broker.expect("ahead", null, Clients.range(8, 300));
        broker.expect("high", HIGH, Clients.range(5, 300));
        assertEquals("0 0 1 1 *", broker.scheduler().getAllJobs().get(0).getCronEntry());
        long due = sentMillis + TimeUnit.DAYS.toMillis(900);
        assertEquals(1, broker.scheduler().getAllJobs(due, due + TimeUnit.MINUTES.toMillis(5)).size());
    }

    @Test
    public void everythingArrivesAndTheSourcesAreUnchanged() throws Exception {
        long sentMillis = System.currentTimeMillis();
        fillKahaDb();
        refused("is in use", "kahadb", "stowlog", null);
        broker.stop();

        Map<Path, Integer> before = fingerprint("kahadb", "kahadb-jobs");
        String report = migrate("kahadb", "stowlog", "kahadb-jobs");
        assertTrue(report, report.contains("600  queue://orders") && report.contains("2  scheduled jobs"));
        assertEquals(before, fingerprint("kahadb", "kahadb-jobs"));
        refused("is not empty", "kahadb", "stowlog", null);

        before = fingerprint("stowlog");
        refused("has scheduled jobs", "stowlog", "back", null);
        migrate("stowlog", "back", "back-jobs");
        assertEquals(before, fingerprint("stowlog"));

        broker.restart();
        expectAll(sentMillis);
        startKahaDb("back");
        expectAll(sentMillis);
    }

    @Test
    public void prioritiesSurviveBothCopies() throws Exception {
        broker.policy.setPrioritizedMessages(true);
        broker.restart();
        broker.subscribe("reader", null).close();
        broker.subscribe("done", null).close();
        MessageProducer producer = broker.session.createProducer(new ActiveMQQueue("orders,topic://news"));
        for (int priority : List.of(1, 4, 9)) {
            producer.send(Clients.numbered(priority), DeliveryMode.PERSISTENT, priority, 0);
        }
        broker.expect("done", null, List.of(9, 4, 1));
        producer.send(Clients.numbered(0), DeliveryMode.PERSISTENT, 0, 0);
        broker.stop();
        migrate("stowlog", "kahadb", null);
        migrate("kahadb", "again", null);

        startKahaDb("kahadb");
        broker.expect(List.of(9, 4, 1, 0));
        broker.expect("done", null, List.of(0));
        broker.restart(new StowlogPersistenceAdapter(), "again", "none");
        broker.expect("reader", null, List.of(9, 4, 1, 0));
    }

    @Test
    public void transactionsInDoubtAreRefusedEitherWay() throws Exception {
        startKahaDb("kahadb");
        leaveInDoubt();
        broker.restart();
        leaveInDoubt();
        for (String source : List.of("kahadb", "stowlog")) {
            refused("XA transactions are in doubt", source, "copy", null);
        }
        refused("is neither", "missing", "copy", null);
    }

    private void leaveInDoubt() throws Exception {
        broker.send(Embedded.QUEUE, 0, 1);
        broker.prepareMove(1, Embedded.QUEUE);
        broker.stop();
    }
}
