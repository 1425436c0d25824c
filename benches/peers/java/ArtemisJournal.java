import org.apache.activemq.artemis.core.io.aio.AIOSequentialFileFactory;
import org.apache.activemq.artemis.core.journal.impl.JournalImpl;

/** Artemis's journal on libaio. The load's setting is the time-out of its write buffer, in nanoseconds. */
final class ArtemisJournal implements Load.Store {
    private static final int FILE_BYTES = 32 << 20;
    private static final int FILES = 8;
    private static final int BUFFER_BYTES = 2 << 20;
    private static final int MAX_IO = 4096;
    private static final int COMPACT_MIN_FILES = 10;
    private static final int COMPACT_PERCENT = 30;

    private final JournalImpl journal;
    private final int writers;

    private ArtemisJournal(Load load) throws Exception {
        if (!AIOSequentialFileFactory.isSupported()) {
            throw new IllegalStateException("libaio is not installed");
        }
        int timeout = Integer.parseInt(load.setting());
        var files = new AIOSequentialFileFactory(load.directory(), BUFFER_BYTES, timeout, MAX_IO, false);
        files.setDatasync(true);
        journal = new JournalImpl(FILE_BYTES, FILES, -1, COMPACT_MIN_FILES, COMPACT_PERCENT, files, "j", "amq", MAX_IO);
        journal.start();
        journal.loadInternalOnly();
        writers = load.writers();
    }

    public static void main(String[] arguments) throws Exception {
        Load.serve(ArtemisJournal::new);
    }

    @Override
    public void append(int writer, long sequence, byte[] body, boolean sync) throws Exception {
        journal.appendAddRecord(sequence * writers + writer, (byte) 1, body, sync);
    }

    /** The journal is read only at a restart. Its broker delivers from memory, so reading is free. */
    @Override
    public void consume(int writer, long first, int count) throws Exception {
        for (long sequence = first; sequence < first + count; sequence++) {
            journal.appendDeleteRecord(sequence * writers + writer, false);
        }
    }

    @Override
    public void close() throws Exception {
        journal.stop();
    }
}
