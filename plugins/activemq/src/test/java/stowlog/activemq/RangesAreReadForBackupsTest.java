package stowlog.activemq;

import static org.junit.Assert.assertEquals;
import static stowlog.activemq.MessageStoreKeepsItsContractTest.PRODUCER;
import static stowlog.activemq.MessageStoreKeepsItsContractTest.into;
import static stowlog.activemq.MessageStoreKeepsItsContractTest.message;

import java.util.ArrayList;
import java.util.List;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.store.MessageRecoveryContext;
import org.apache.activemq.store.MessageStore;
import org.junit.Rule;
import org.junit.Test;

/** The interface for backup tools, which ActiveMQ has had since 5.19. */
public class RangesAreReadForBackupsTest {
    @Rule
    public final Embedded broker = new Embedded();

    @Test
    public void aRangeIsReadWithoutMovingThePaging() throws Exception {
        broker.restart();
        MessageStore queue = broker.service.getPersistenceAdapter().createQueueMessageStore(Embedded.QUEUE);
        for (int n = 0; n < 9; n++) {
            queue.addMessage(null, message(PRODUCER, n));
        }
        List<Integer> found = new ArrayList<>();
        queue.recoverMessages(new MessageRecoveryContext.Builder().messageRecoveryListener(into(found))
            .offset(1).maxMessageCountReturned(2).build());
        queue.recoverMessages(new MessageRecoveryContext.Builder().messageRecoveryListener(into(found))
            .startMessageId(new MessageId(PRODUCER, 5).toString())
            .endMessageId(new MessageId(PRODUCER, 7).toString()).build());
        queue.recoverNextMessages(1, into(found));
        assertEquals(List.of(1, 2, 5, 6, 7, 0), found);
    }
}
