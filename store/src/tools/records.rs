//! Lists what is physically in the journal.

use serde::Serialize;
use stowlog_journal::{Found, Record, Scanner};

use crate::state::{Kind, Op, State};
use crate::types::id::DestinationId;
use crate::{Address, Error, Store};

/// One record of the journal, for people to read. Its wording may change from release to release.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RecordInfo {
    /// The segment's file, below the store's directory.
    pub file: String,
    /// Where it starts in that file.
    pub offset: u64,
    /// Its length.
    pub bytes: u32,
    /// What it does, such as `append`, `ack` or `snapshot`. A `gap` is a stretch that cannot be read.
    pub kind: String,
    /// The destination that it concerns, if that still exists.
    pub destination: Option<Address>,
    /// Its fields.
    pub detail: String,
    /// Whether it fails its checksum.
    pub damaged: bool,
}

impl Store {
    /// Visits every record in the segments that are in use, whether or not it still matters, from the oldest
    /// segment on. An error from `visit` ends that.
    pub fn records<E: From<Error>>(
        &self,
        mut visit: impl FnMut(RecordInfo) -> Result<(), E>,
    ) -> Result<(), E> {
        self.health()?;
        let (pool, mut stopped) = (self.running.journal.pool(), None);
        let mut scanner = Scanner::new(pool);
        for segment in pool.live() {
            let scanned = scanner.scan(&segment, segment.end(), |found| {
                let (record, offset, damaged) = match found {
                    Found::Record(record, at) => (Some(record), at.offset.into(), false),
                    Found::DamagedValue(record, at, _) => (Some(record), at.offset.into(), true),
                    Found::Gap(damage) => (None, damage.offset, true),
                };
                let op = record.and_then(op_in);
                let text = op.as_ref().map(|op| format!("{op:?}"));
                let text = text.as_deref().unwrap_or(if record.is_some() { "snapshot" } else { "gap" });
                let (kind, detail) = text.split_once(' ').unwrap_or((text, ""));
                let info = RecordInfo {
                    file: segment.file_name(),
                    offset,
                    bytes: record.map_or(0, |record| record.as_bytes().len() as u32),
                    kind: kind.to_lowercase(),
                    destination: op
                        .as_ref()
                        .and_then(subject)
                        .and_then(|id| address(&self.running.lock().state, id)),
                    detail: detail.into(),
                    damaged,
                };
                stopped = visit(info).err();
                if stopped.is_some() { Err(Error::Closed) } else { Ok(()) }
            });
            stopped.take().map_or(scanned.map_err(E::from), Err)?;
        }
        Ok(())
    }
}

/// A snapshot's record has no key, and can decode as one of the ops that always fit in one.
fn op_in(record: Record<'_>) -> Option<Op<'_>> {
    let is_short = |op: &Op<'_>| matches!(op, Op::Append { .. } | Op::Ack { .. } | Op::Remove { .. });
    Op::from_record(record).filter(|op| !record.key().is_empty() || !is_short(op))
}

fn subject(op: &Op<'_>) -> Option<DestinationId> {
    Some(match op {
        Op::Append { id, .. } | Op::SetLastValue { id, .. } | Op::Remember { id, .. } => {
            id.lane.destination()
        }
        Op::Remove { lane, .. } => lane.destination(),
        Op::Ack { track, .. }
        | Op::Hold { track, .. }
        | Op::Release { track, .. }
        | Op::Reject { track, .. }
        | Op::Rouse { track, .. }
        | Op::Mark { track, .. } => track.lane.destination(),
        Op::Create { id, .. } | Op::Configure { id, .. } | Op::Destroy { id } => *id,
        Op::Subscribe { id, .. } | Op::Unsubscribe { id } | Op::Purge { id } => id.destination,
        _ => return None,
    })
}

fn address(state: &State, id: DestinationId) -> Option<Address> {
    match &state.destinations.get(&id)?.kind {
        Kind::Named(address) => Some(address.clone()),
        Kind::Delayed { target } => address(state, *target),
        Kind::Staging(_) => None,
    }
}
