package stowlog.activemq;

import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;

import jakarta.jms.Destination;
import java.util.List;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.activemq.command.ActiveMQQueue;
import org.junit.Rule;
import org.junit.Test;

/** XA transactions that are in doubt, with and without a restart before the decision. */
public class PreparedTransactionsWaitForTheirCoordinatorTest {
    private static final ActiveMQQueue DONE = new ActiveMQQueue("done");

    @Rule
    public final Embedded broker = new Embedded();

    private Xid prepareAndRestart(Destination to) throws Exception {
        broker.restart();
        broker.subscribe("reader", null).close();
        broker.send(Embedded.QUEUE, 0, 5);
        Xid xid = broker.prepareMove(2, to);
        broker.restart();
        assertArrayEquals(new Xid[] {xid}, broker.coordinator().recover(XAResource.TMSTARTRSCAN));
        broker.expect(List.of(2, 3, 4));
        return xid;
    }

    @Test
    public void aCommitAfterARestartDeliversTheSends() throws Exception {
        Xid xid = prepareAndRestart(DONE);
        broker.send(DONE, 7, 8);
        Clients.expect(broker.session, DONE, List.of(7));
        broker.coordinator().commit(xid, false);
        Clients.expect(broker.session, DONE, List.of(0, 1));

        broker.restart();
        assertEquals(0, broker.coordinator().recover(XAResource.TMSTARTRSCAN).length);
        broker.expect(List.of());
        Clients.expect(broker.session, DONE, List.of());
    }

    @Test
    public void aCommitAfterARestartReachesSubscriptions() throws Exception {
        Xid xid = prepareAndRestart(Embedded.TOPIC);
        broker.expect("reader", null, List.of());
        broker.coordinator().commit(xid, false);
        broker.expect("reader", null, List.of(0, 1));
    }

    @Test
    public void aRollbackGivesBackWhatPagingHasPassed() throws Exception {
        Xid xid = prepareAndRestart(DONE);
        broker.coordinator().rollback(xid);
        broker.expect(List.of(0, 1));
        Clients.expect(broker.session, DONE, List.of());
    }

    @Test
    public void aPurgeAlsoRemovesWhatATransactionHolds() throws Exception {
        broker.restart();
        broker.send(Embedded.QUEUE, 0, 5);
        Xid xid = broker.prepareMove(2, DONE);
        broker.queue(Embedded.QUEUE).purge();
        broker.restart();
        broker.coordinator().rollback(xid);
        assertEquals(0, broker.size(Embedded.QUEUE));

        broker.restart();
        broker.expect(List.of());
    }

    @Test
    public void aRollbackWithoutARestartRedeliversOnce() throws Exception {
        broker.restart();
        broker.send(Embedded.QUEUE, 0, 2);
        broker.coordinator().rollback(broker.prepareMove(2, DONE));
        broker.expect(List.of(0, 1));

        broker.restart();
        broker.expect(List.of());
    }
}
