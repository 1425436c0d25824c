//! Lists what is physically in the journal.

use serde::Serialize;
use stowlog_journal::{Found, Scanner};

use crate::format::record::{Logged, decode};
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
        let (pool, mut stopped) = (self.core().journal.pool(), None);
        let mut scanner = Scanner::new(pool);
        for segment in pool.live() {
            let scanned = scanner.scan(&segment, segment.end(), |found| {
                let (record, offset, damaged) = match found {
                    Found::Record(record, at) => (Some((record, at)), at.offset.into(), false),
                    Found::DamagedValue(record, at, _) => (Some((record, at)), at.offset.into(), true),
                    Found::Gap(damage) => (None, damage.offset, true),
                };
                let (text, subject) =
                    record.and_then(|(record, at)| decode(record, at, !damaged)).map(describe).unzip();
                let text = text.as_deref().unwrap_or(if record.is_some() { "snapshot" } else { "gap" });
                let (kind, detail) = text.split_once(' ').unwrap_or((text, ""));
                let info = RecordInfo {
                    file: segment.file_name(),
                    offset,
                    bytes: record.map_or(0, |(_, at)| at.bytes),
                    kind: kind.to_lowercase(),
                    destination: subject
                        .flatten()
                        .and_then(|id| self.core().peek(|inner| inner.state.address(id).cloned())),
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

/// The kind of a record and its fields, and the destination that it concerns.
fn describe(logged: Logged<'_>) -> (String, Option<DestinationId>) {
    match logged {
        Logged::Append { lane, run, .. } => {
            let (id, count, bytes, shared) = (run.id(lane), run.count(), run.sizes.total(), run.shared);
            (
                format!("Append {{ id: {id}, count: {count}, bytes: {bytes}, {shared:?} }}"),
                Some(lane.destination()),
            )
        }
        Logged::Op(op) => (format!("{op:?}"), op.destination()),
    }
}
