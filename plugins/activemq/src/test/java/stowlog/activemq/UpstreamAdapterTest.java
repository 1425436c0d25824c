package stowlog.activemq;

import java.io.File;
import java.io.IOException;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.PersistenceAdapterTestSupport;

/** ActiveMQ's own tests of a persistence adapter, from its published test jar. */
public class UpstreamAdapterTest extends PersistenceAdapterTestSupport {
    @Override
    protected PersistenceAdapter createPersistenceAdapter(boolean delete) throws IOException {
        StowlogPersistenceAdapter adapter = new StowlogPersistenceAdapter();
        adapter.setDirectory(new File("upstream-adapter"));
        if (delete) {
            adapter.deleteAllMessages();
        }
        return adapter;
    }
}
