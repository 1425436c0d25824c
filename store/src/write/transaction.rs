//! The plans of transactions.
//!
//! A small transaction is one batch. A large or prepared one writes its steps to a hidden queue, and
//! holds the messages that it acknowledges. One op then decides it, and the timers carries the steps out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;

use stowlog_journal::{Class, Commit};

use crate::engine::completion::Slot;
use crate::engine::{Halt, Need, Sent, Sequencer};
use crate::format::keys::{Key, Tag};
use crate::format::message::{Outgoing, Step};
use crate::state::{OP_BYTES, Op, Viewer};
use crate::types::id::{AckStateId, CursorId, DestinationId, LaneId};
use crate::{Error, Message, MessageId, Overflow, Result};

/// One thing that a transaction does.
pub(crate) enum Action<M = Outgoing> {
    Send(DestinationId, M),
    Ack(CursorId, MessageId),
    Metadata(Vec<u8>, Option<Vec<u8>>),
}

/// A decided transaction whose caller waits for its steps to be carried out.
pub(crate) struct Finishing {
    pub slot: Arc<Slot<Vec<Sent>>>,
    pub sent: Vec<Sent>,
    /// The last batch written for it.
    pub commit: Commit,
}

impl Finishing {
    pub fn resolve(self) -> Waker {
        self.slot.fill(Ok((self.sent, self.commit)))
    }
}

/// A hidden queue keeps the sends apart from the other steps, which are all that a rollback needs to read.
pub(crate) fn lane_of(staging: DestinationId, sends: bool) -> LaneId {
    LaneId::new(staging, u8::from(!sends), false)
}

pub(crate) fn metadata_key(key: &[u8]) -> Key {
    Tag::Metadata.key().bytes(key)
}

pub(crate) fn need_for_metadata(key: &[u8], value: Option<&[u8]>) -> Need {
    Need::release(OP_BYTES + key.len() + value.map_or(0, <[u8]>::len))
}

impl Sequencer<'_> {
    /// Checks that all of `actions` can be done, and returns the size of each message that they acknowledge.
    fn check_actions(&mut self, actions: &[Action]) -> Result<Vec<u32>> {
        let (mut sizes, mut limited) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for action in actions {
            match action {
                Action::Send(to, outgoing) if self.state.destination(*to)?.policy.is_some() => {
                    limited.entry(*to).or_default().push(&outgoing.message);
                }
                Action::Ack(cursor, id) => {
                    sizes.push(
                        self.state.find_message(*cursor, Viewer::Browser, *id)?.ok_or(Error::Gone(*id))?.size,
                    );
                }
                Action::Send(..) | Action::Metadata(..) => {}
            }
        }
        limited.into_iter().try_for_each(|(to, messages)| self.check_limits(to, messages))?;
        Ok(sizes)
    }

    /// The whole plan of a small transaction.
    pub fn commit_in_one(&mut self, actions: &[Action]) -> Result<Vec<Sent>, Halt> {
        let (mut sizes, mut need) = (self.check_actions(actions)?.into_iter(), Need::NOTHING);
        let mut targets = BTreeSet::new();
        for action in actions {
            let more = match action {
                Action::Send(to, outgoing) => {
                    if targets.insert(*to) {
                        need += self.need_to_drop(*to)?;
                    }
                    self.need_to_send(*to, outgoing)?
                }
                Action::Ack(_, id) => Need::op_in(id.lane),
                Action::Metadata(key, value) => need_for_metadata(key, value.as_deref()),
            };
            need += more;
        }
        self.open_for(actions, need)?;
        let mut sent = Vec::new();
        for action in actions {
            match action {
                Action::Send(to, outgoing) => sent.push(self.send(*to, outgoing)?),
                Action::Ack(cursor, id) => {
                    let size = sizes.next().expect("each acknowledgement has been checked");
                    self.emit(&Op::Ack {
                        track: AckStateId::new(*cursor, id.lane),
                        sequence: id.sequence,
                        size,
                    })?;
                }
                Action::Metadata(key, value) => self.set_metadata(key, value.as_deref())?,
            }
        }
        targets.into_iter().try_for_each(|to| self.drop_oldest(to))?;
        Ok(sent)
    }

    /// Opens a batch with `extra_bytes` to spare, and moves `actions` to the hidden queue that `staging`
    /// names or creates. Their sends must have been encoded with their steps.
    pub fn stage(
        &mut self,
        actions: &[Action],
        extra_bytes: usize,
        staging: impl FnOnce(&mut Self) -> Result<DestinationId>,
    ) -> Result<DestinationId, Halt> {
        let (mut sizes, mut need) =
            (self.check_actions(actions)?.into_iter(), Need::release(OP_BYTES + extra_bytes));
        let mut steps = Vec::new();
        for action in actions {
            let step = match action {
                Action::Send(_, outgoing) => {
                    need += Need::growth(outgoing.record_bytes());
                    continue;
                }
                Action::Ack(cursor, id) => {
                    let size = sizes.next().expect("each acknowledgement has been checked");
                    Step::Ack { track: AckStateId::new(*cursor, id.lane), sequence: id.sequence, size }
                }
                Action::Metadata(key, value) => Step::Metadata { key: key.clone(), value: value.clone() },
            };
            let outgoing = Outgoing::new(Message::new(""), Some(&step));
            need += Need::release(outgoing.record_bytes() + OP_BYTES);
            steps.push((step, outgoing));
        }
        self.open_for(actions, need)?;
        let staging = staging(self)?;
        for (step, outgoing) in steps {
            if let Step::Ack { track, sequence, size } = step {
                // It is held already only if this batch acknowledges it twice.
                if !self.state.shows(track, Viewer::Browser, sequence)? {
                    continue;
                }
                self.emit(&Op::Hold { track, sequence, size })?;
            }
            self.append(lane_of(staging, false), &outgoing, 0)?;
        }
        for action in actions {
            if let Action::Send(to, outgoing) = action {
                self.append(lane_of(staging, true), outgoing, 0)?;
                if self.state.destination(*to)?.policy().limits(Overflow::Refuse) {
                    let (count, bytes) = self.flow.staged.entry(staging).or_default().entry(*to).or_default();
                    (*count, *bytes) = (*count + 1, *bytes + outgoing.message.size() as u64);
                }
            }
        }
        Ok(staging)
    }

    /// A full disk refuses metadata only if there would be more of it. Only then are the old values looked up.
    fn open_for(&mut self, actions: &[Action], need: Need) -> Result<(), Halt> {
        let mut puts = actions
            .iter()
            .filter_map(|action| match action {
                Action::Metadata(key, Some(value)) => Some((key, value)),
                _ => None,
            })
            .peekable();
        if need.class != Class::Growth && puts.peek().is_some() {
            let Err(halt) = self.open(Need { class: Class::Growth, ..need }) else { return Ok(()) };
            for (key, value) in puts {
                if self.state.table.get(&metadata_key(key))?.is_none_or(|old| old.len() < value.len()) {
                    return Err(halt);
                }
            }
        }
        self.open(need)
    }

    pub fn set_metadata(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let key = &metadata_key(key);
        self.emit(&value.map_or(Op::Delete { key }, |value| Op::Put { key, value }))
    }
}
