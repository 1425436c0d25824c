use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::engine::{Core, Halt, Inner, Sequencer, Status};
use crate::format::message::{Outgoing, Step};
use crate::state::{Kind, OP_BYTES, Op, Phase};
use crate::types::id::DestinationId;
use crate::write::transaction::{Action, Finishing};
use crate::{
    Completion, Cursor, Destination, Error, Lease, MAX_KEY_BYTES, MAX_NAME_BYTES, MAX_NOTE_BYTES, Message,
    MessageId, Prepared, Result, Sent, Store,
};

/// About what an action takes in memory, beyond its message.
pub(crate) const ACTION_BYTES: usize = 256;

/// Sends, acknowledgements and changes of metadata that happen together or not at all. Dropping it rolls
/// it back.
///
/// A small transaction is one durable write. A large one moves to the disk as it grows, so it may be
/// larger than memory, and holds up no other writer. Its commit is one small record, after which its
/// messages enter their destinations in order, a batch at a time.
///
/// ```
/// # let store = stowlog::Store::in_memory()?;
/// let (orders, invoices) = (store.queue("orders")?, store.queue("invoices")?);
/// # orders.send("order 7").wait()?;
/// let order = orders.consumer().recv()?;
///
/// let mut transaction = store.transaction();
/// transaction.send(&invoices, order.body().clone())?;
/// transaction.ack(order)?;
/// transaction.commit().wait()?;
/// # Ok::<(), stowlog::Error>(())
/// ```
#[must_use = "a transaction that is not committed is rolled back"]
pub struct Transaction {
    store: Store,
    pending: Pending,
    /// Set once part of it has been sent to the disk.
    staged: Option<Staged>,
}

/// The actions that are still in memory.
#[derive(Default)]
struct Pending {
    actions: Vec<Action<Message>>,
    /// They keep the acknowledged messages from consumers, until those are removed or held.
    leases: Vec<Lease>,
    bytes: usize,
}

#[derive(Default)]
struct Staged {
    /// The hidden queue, or zero until the first batch has made it.
    id: Arc<AtomicU64>,
    /// The batches that are not yet known to have been admitted.
    batches: Vec<Completion<()>>,
}

impl Transaction {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, pending: Pending::default(), staged: None }
    }

    /// Adds a send. After an error from this or any other method, drop the transaction.
    pub fn send(&mut self, destination: &Destination, message: impl Into<Message>) -> Result<()> {
        self.store.check_owns(&destination.store)?;
        let message = message.into().stamped(self.store.running.runtime.unix_ms())?;
        self.add(message.size(), Action::Send(destination.id, message))
    }

    /// Adds the acknowledgement of a delivery or a lease. On a rollback the message is given back.
    pub fn ack(&mut self, lease: impl Into<Lease>) -> Result<()> {
        let lease = lease.into();
        if !Arc::ptr_eq(&lease.core, &self.store.running.core) {
            return Err(Error::Invalid("the handle belongs to another store"));
        }
        self.add(0, Action::Ack(lease.cursor(), lease.id()))?;
        self.pending.leases.push(lease);
        Ok(())
    }

    /// Adds the acknowledgement of a message by its id. If the message is removed by anyone else first,
    /// the transaction fails with [`Error::Gone`].
    pub fn ack_id(&mut self, cursor: &Cursor, id: MessageId) -> Result<()> {
        self.store.check_owns(cursor.store())?;
        self.add(0, Action::Ack(cursor.id, id))
    }

    /// Sets a key of the caller's own, of up to [`MAX_NAME_BYTES`], to a value of up to [`MAX_NOTE_BYTES`].
    pub fn put_metadata(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.change_metadata(key.as_ref(), Some(value.as_ref()))
    }

    /// Removes a key that [`Transaction::put_metadata`] set.
    pub fn remove_metadata(&mut self, key: impl AsRef<[u8]>) -> Result<()> {
        self.change_metadata(key.as_ref(), None)
    }

    fn change_metadata(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let value_bytes = value.map_or(0, <[u8]>::len);
        Error::check_length("the key of metadata", key.len(), MAX_NAME_BYTES)?;
        Error::check_length("the value of metadata", value_bytes, MAX_NOTE_BYTES)?;
        self.add(key.len() + value_bytes, Action::Metadata(key.into(), value.map(Vec::from)))
    }

    fn add(&mut self, bytes: usize, action: Action<Message>) -> Result<()> {
        if self.pending.bytes >= self.store.running.tuning.transaction_bytes {
            self.spill()?;
        }
        self.pending.bytes += ACTION_BYTES + bytes;
        self.pending.actions.push(action);
        Ok(())
    }

    /// Moves what it holds in memory to the disk now, for a caller who keeps many transactions open.
    pub fn spill(&mut self) -> Result<()> {
        let (bytes, mut plan) = (self.pending.bytes, self.staging_plan(None));
        let mut batch = self.store.running.submit(Some(bytes), move |sequencer| plan(sequencer).map(drop));
        batch.keep_pace();
        let refusal = batch.refusal();
        self.staged.get_or_insert_default().batches.push(batch);
        refusal.map_or(Ok(()), Err)
    }

    /// The plan that moves what is in memory to the hidden queue, and then perhaps advances the phase.
    /// It refuses if an earlier batch was refused.
    fn staging_plan(
        &mut self,
        phase: Option<Phase>,
    ) -> impl FnMut(&mut Sequencer<'_>) -> Result<DestinationId, Halt> + Send + use<> {
        let (actions, mut leases) = std::mem::take(&mut self.pending).encode(true);
        let staged = self.staged.get_or_insert_default();
        let (id, earlier) = (staged.id.clone(), std::mem::take(&mut staged.batches));
        move |sequencer| {
            earlier.iter().find_map(Completion::refusal).map_or(Ok(()), Err)?;
            if let Some(Phase::Prepared { xid }) = &phase {
                crate::api::prepared::check_unused(sequencer.state, xid)?;
            }
            let staging = sequencer.stage(&actions, OP_BYTES + MAX_KEY_BYTES, |sequencer| {
                match id.load(Ordering::Relaxed) {
                    0 => sequencer
                        .create(Kind::Staging(Phase::Open))
                        .inspect(|new| id.store(new.0, Ordering::Relaxed)),
                    known => Ok(DestinationId(known)),
                }
            })?;
            phase.clone().map(|phase| sequencer.emit(&Op::Advance { id: staging, phase })).transpose()?;
            for lease in &mut leases {
                lease.end_under_lock(sequencer.state);
            }
            Ok(staging)
        }
    }

    /// Commits. The result has one entry for each send, in order, up to
    /// [`MAX_REPORTED_SENDS`](crate::MAX_REPORTED_SENDS).
    ///
    /// A large or prepared transaction takes effect in steps up to the time that its commit resolves, so a
    /// write submitted meanwhile may take effect before it.
    ///
    /// If the disk fills while a large transaction's messages are entering their destinations, the commit
    /// succeeds with those that have, and the rest follow when there is room.
    pub fn commit(mut self) -> Completion<Vec<Sent>> {
        let (store, bytes) = (self.store.clone(), self.pending.bytes);
        if self.staged.is_some() {
            return decide(&store.running, bytes, self.staging_plan(Some(Phase::Committed)));
        }
        let (actions, mut leases) = std::mem::take(&mut self.pending).encode(false);
        store.running.submit(Some(bytes), move |sequencer| {
            sequencer.commit_in_one(&actions).inspect(|_| leases.iter_mut().for_each(Lease::settle))
        })
    }

    /// The first phase of a two-phase commit. Once it has resolved, the transaction survives a restart
    /// under `xid`, of up to [`MAX_KEY_BYTES`], until it is committed or rolled back. Meanwhile the
    /// messages that it acknowledges are held: delivery, expiry and purging pass them by.
    pub fn prepare(mut self, xid: impl AsRef<[u8]>) -> Completion<Prepared> {
        let (store, bytes, xid) = (self.store.clone(), self.pending.bytes, xid.as_ref().to_vec());
        if let Err(error) = Error::check_length("the transaction's id", xid.len(), MAX_KEY_BYTES) {
            return Completion::refused(error);
        }
        let mut plan = self.staging_plan(Some(Phase::Prepared { xid: xid.clone() }));
        let owner = store.clone();
        store
            .running
            .submit(Some(bytes), move |sequencer| plan(sequencer).map(|id| Prepared::new(&owner, id, &xid)))
    }
}

impl Pending {
    fn encode(self, staged: bool) -> (Vec<Action<Outgoing>>, Vec<Lease>) {
        let encode = |action| match action {
            Action::Send(destination, message) => Action::Send(
                destination,
                Outgoing::new(message, Some(&Step::Send { destination }).filter(|_| staged)),
            ),
            Action::Ack(cursor, id) => Action::Ack(cursor, id),
            Action::Metadata(key, value) => Action::Metadata(key, value),
        };
        (self.actions.into_iter().map(encode).collect(), self.leases)
    }
}

/// Submits a plan that decides a staged transaction. The completion resolves once the timers has
/// carried the transaction out.
pub(crate) fn decide(
    core: &Core,
    bytes: usize,
    plan: impl FnMut(&mut Sequencer<'_>) -> Result<DestinationId, Halt> + Send + 'static,
) -> Completion<Vec<Sent>> {
    let (slot, completion) = core.promise(false);
    let mut inner = core.lock();
    if inner.flow.status != Status::Open || core.read_only {
        drop(inner);
        return Completion::refused(if core.read_only { Error::ReadOnly } else { Error::Closed });
    }
    core.enqueue(&mut inner, bytes, plan, move |admission, inner: &mut Inner| match admission {
        Ok((id, commit)) => drop(
            inner.flow.finishing.insert(id, Finishing { slot, sent: Vec::new(), commit: commit.clone() }),
        ),
        Err(error) => inner.state.wake.push(slot.fill(Err(error))),
    });
    completion
}

impl Drop for Transaction {
    /// It follows a commit or a prepare through the sequencer, so it also rolls back one that was refused.
    fn drop(&mut self) {
        let Some(Staged { id, .. }) = self.staged.take() else { return };
        // If this is refused, the next opening rolls the transaction back.
        drop(self.store.running.submit(None, move |sequencer| {
            let id = DestinationId(id.load(Ordering::Relaxed));
            match sequencer.state.phase(id) {
                Some(Phase::Open) => sequencer
                    .write(stowlog_journal::Class::Release, &Op::Advance { id, phase: Phase::RolledBack }),
                _ => Ok(()),
            }
        }));
    }
}

impl std::fmt::Debug for Transaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transaction").field("on_disk", &self.staged.is_some()).finish_non_exhaustive()
    }
}
