//! The second phase of a two-phase commit.

use std::sync::Arc;

use crate::format::keys::Tag;
use crate::types::id::DestinationId;
use crate::{Completion, Result, Sent, Store};

/// A transaction that has been [prepared](crate::Transaction::prepare), and is in doubt until it is
/// committed or rolled back. Dropping the handle decides nothing: [`Store::in_doubt`] finds it again.
#[derive(Clone, Debug)]
pub struct Prepared {
    pub(crate) store: Store,
    pub(crate) id: DestinationId,
    xid: Arc<[u8]>,
}

/// The record of a transaction that was decided [by hand](Prepared::settle), kept for its coordinator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Heuristic {
    /// The id that it was prepared under.
    pub xid: Vec<u8>,
    /// Whether it was committed.
    pub committed: bool,
}

impl Prepared {
    pub(crate) fn new(store: &Store, id: DestinationId, xid: &[u8]) -> Self {
        Self { store: store.clone(), id, xid: xid.into() }
    }

    /// The id that it was prepared under.
    pub fn xid(&self) -> &[u8] {
        &self.xid
    }

    /// Commits it, as [`Transaction::commit`](crate::Transaction::commit) does. A full disk does not
    /// refuse that. If it has been decided already, the result is [`Error::Deleted`](crate::Error::Deleted).
    pub fn commit(self) -> Completion<Vec<Sent>> {
        self.decide(true, false)
    }

    /// Rolls it back, and releases the messages that it holds. The result is empty.
    pub fn rollback(self) -> Completion<Vec<Sent>> {
        self.decide(false, false)
    }

    /// Commits or rolls it back without its coordinator, and keeps a [`Heuristic`] record until
    /// [`Store::forget`].
    pub fn settle(self, commit: bool) -> Completion<Vec<Sent>> {
        self.decide(commit, true)
    }

    fn decide(self, commit: bool, by_hand: bool) -> Completion<Vec<Sent>> {
        self.store.core().submit_decision(0, move |sequencer| sequencer.decide(self.id, commit, by_hand))
    }
}

/// Recovery for a transaction manager.
impl Store {
    /// The transactions that have been prepared and not decided, oldest first.
    pub fn in_doubt(&self) -> Result<Vec<Prepared>> {
        self.core().inspect(|inner| {
            Ok(inner
                .state
                .transactions()
                .filter_map(|(id, phase)| Some(Prepared::new(self, id, phase.xid()?)))
                .collect())
        })
    }

    /// The transactions that have been decided by hand and not forgotten.
    pub fn heuristics(&self) -> Result<Vec<Heuristic>> {
        self.core().inspect(|inner| {
            let entries = inner.state.table().with_prefix(&Tag::Heuristic.key());
            entries
                .map(|entry| {
                    entry.map(|(key, value)| Heuristic { xid: key[1..].into(), committed: *value == [1] })
                })
                .collect()
        })
    }

    /// Drops the record of a transaction that was decided by hand. The result says whether there was one.
    pub fn forget(&self, xid: impl AsRef<[u8]>) -> Completion<bool> {
        let xid = xid.as_ref().to_vec();
        self.core().submit(None, move |sequencer| sequencer.forget(&xid))
    }
}
