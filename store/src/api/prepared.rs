//! The second phase of a two-phase commit.

use std::sync::Arc;

use stowlog_journal::Class;

use crate::api::transaction::decide;
use crate::engine::Need;
use crate::format::keys::{Key, Tag};
use crate::state::{OP_BYTES, Op, Phase, State};
use crate::types::id::DestinationId;
use crate::{Completion, Error, Result, Sent, Store};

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

pub(crate) fn heuristic_key(xid: &[u8]) -> Key {
    Tag::Heuristic.key().bytes(xid)
}

fn prepared(state: &State) -> impl Iterator<Item = (DestinationId, &[u8])> {
    state.stagings.iter().filter_map(|id| Some((*id, state.phase(*id)?.xid()?)))
}

pub(crate) fn check_unused(state: &State, xid: &[u8]) -> Result<()> {
    match state.xids.contains(xid) || state.table.get(&heuristic_key(xid))?.is_some() {
        true => Err(Error::Invalid("another transaction has been prepared under that id")),
        false => Ok(()),
    }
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
    /// refuse that. If it has been decided already, the result is [`Error::Deleted`].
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
        let Self { store, id, xid } = self;
        decide(&store.running, 0, move |sequencer| {
            if !matches!(sequencer.state.phase(id), Some(Phase::Prepared { .. })) {
                return Err(Error::Deleted.into());
            }
            sequencer.open(Need::release(2 * OP_BYTES + xid.len()))?;
            sequencer.emit(&Op::Advance {
                id,
                phase: if commit { Phase::Committed } else { Phase::RolledBack },
            })?;
            if by_hand {
                sequencer.emit(&Op::Put { key: &heuristic_key(&xid), value: &[commit.into()] })?;
            }
            Ok(id)
        })
    }
}

/// Recovery for a transaction manager.
impl Store {
    /// The transactions that have been prepared and not decided, oldest first.
    pub fn in_doubt(&self) -> Result<Vec<Prepared>> {
        self.running
            .with(|inner| Ok(prepared(&inner.state).map(|(id, xid)| Prepared::new(self, id, xid)).collect()))
    }

    /// The transactions that have been decided by hand and not forgotten.
    pub fn heuristics(&self) -> Result<Vec<Heuristic>> {
        self.running.with(|inner| {
            let entries = inner.state.table.with_prefix(&Tag::Heuristic.key());
            entries
                .map(|entry| {
                    entry.map(|(key, value)| Heuristic { xid: key[1..].into(), committed: *value == [1] })
                })
                .collect()
        })
    }

    /// Drops the record of a transaction that was decided by hand. The result says whether there was one.
    pub fn forget(&self, xid: impl AsRef<[u8]>) -> Completion<bool> {
        let key = heuristic_key(xid.as_ref());
        self.running.submit(None, move |sequencer| match sequencer.state.table.get(&key)?.is_some() {
            true => sequencer.write(Class::Release, &Op::Delete { key: &key }).map(|()| true),
            false => Ok(false),
        })
    }
}
