//! How much of each segment is live. Padding and everything that is not a live message count as garbage.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stowlog_index::Transaction;
use stowlog_journal::{Pool, Segment, SegmentId};
use stowlog_pager::Spill;

use crate::format::checkpoint::Change;
use crate::format::encoding::{decode, encode};
use crate::format::keys::{self, Tag};
use crate::format::run::Run;
use crate::state::Table;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Use {
    /// `None` for a unit of the spill area.
    pub id: Option<SegmentId>,
    pub bytes: u32,
    /// Its frames count up to here.
    pub end: u32,
    /// Bytes that several messages share count for each, so this can be more than `bytes`.
    pub live_bytes: u64,
    /// What was live when compaction last added to it, since opening. Zero if it has not.
    pub packed_bytes: u64,
}

/// The change in the live bytes of each segment.
#[derive(Default)]
pub(crate) struct Tally(BTreeMap<u64, i64>);

impl Tally {
    pub fn count(&mut self, runs: &[Run], sign: i64) {
        for together in runs.chunk_by(|a, b| a.segment == b.segment) {
            let bytes: i64 = together.iter().map(|run| i64::from(run.location().bytes)).sum();
            *self.0.entry(together[0].segment).or_default() += sign * bytes;
        }
    }
}

/// The segments that hold a live message, by number.
#[derive(Default)]
pub(crate) struct Usage(pub BTreeMap<u64, Use>);

/// New entries for [`Usage`]. `None` frees the segment.
pub(crate) type Revision = BTreeMap<u64, Option<Use>>;

impl Usage {
    pub fn load(table: &Table, pool: &Pool) -> Result<Self> {
        let mut usage = BTreeMap::new();
        for entry in table.with_prefix(&Tag::Segment.key()) {
            let (id, end): (SegmentId, u32) = decode(&entry?.1)?;
            pool.keep(id, end)?;
            usage.insert(
                id.number,
                Use { id: Some(id), bytes: id.bytes, end, live_bytes: 0, packed_bytes: 0 },
            );
        }
        for entry in table.with_prefix(&Tag::LiveBytes.key()) {
            let (key, value) = entry?;
            let listed = usage.get_mut(&keys::numbers::<1>(&key)[0]);
            listed.ok_or_else(|| Error::bad_index("it counts a segment that it does not list"))?.live_bytes =
                decode(&value)?;
        }
        Ok(Self(usage))
    }

    pub fn live_bytes(&self) -> u64 {
        self.0.values().map(|used| used.live_bytes).sum()
    }

    /// Whether the next checkpoint will free a segment that compaction has emptied.
    pub fn has_emptied(&self) -> bool {
        self.0.values().any(|used| used.live_bytes == 0)
    }

    /// What `tally` makes of the segments. `written` are those that have grown, with their new ends.
    ///
    /// A move since the freeze may name the old place of a message that compaction has just copied. So a segment
    /// that it has `copied_from` stays listed until the next checkpoint, which counts those moves.
    pub fn revise(
        &self,
        mut tally: Tally,
        written: &[(Arc<Segment>, u32)],
        copied_from: &BTreeSet<u64>,
        unit_bytes: u32,
    ) -> Result<Revision> {
        let empty = self.0.iter().filter(|(_, used)| used.live_bytes == 0).map(|(number, _)| *number);
        for number in written.iter().map(|(segment, _)| segment.id().number).chain(empty) {
            tally.0.entry(number).or_default();
        }
        let mut revision = Revision::new();
        for (number, change) in tally.0 {
            let old = self.0.get(&number).copied();
            let live_bytes = u64::try_from(old.map_or(0, |old| old.live_bytes as i64) + change);
            let live_bytes =
                live_bytes.map_err(|_| Error::bad_index("its counts of live bytes do not add up"))?;
            let packed_bytes = old.map_or(0, |old| old.packed_bytes);
            let new = match (written.iter().find(|(segment, _)| segment.id().number == number), old) {
                _ if live_bytes == 0 && !copied_from.contains(&number) => None,
                (Some((segment, end)), _) => Some(Use {
                    id: Some(segment.id()),
                    bytes: segment.id().bytes,
                    end: *end,
                    live_bytes,
                    packed_bytes,
                }),
                _ if number >= Spill::FIRST_UNIT => {
                    let bytes = unit_bytes.max(live_bytes as u32);
                    Some(Use { id: None, bytes, end: bytes, live_bytes, packed_bytes })
                }
                (None, Some(old)) => Some(Use { live_bytes, ..old }),
                (None, None) => {
                    return Err(Error::bad_index("it places a message in a segment that it does not list"));
                }
            };
            if new != old {
                revision.insert(number, new);
            }
        }
        Ok(revision)
    }

    /// Writes a revision to the index. Returns the changes to the list of segments, for the snapshot.
    pub fn write(&self, revision: &Revision, index: &mut Transaction<'_>) -> Result<Vec<Change<'static>>> {
        let listing = |used: Option<&Use>| used.and_then(|used| Some((used.id?, used.end)));
        let mut changes = Vec::new();
        for (&number, new) in revision.range(..Spill::FIRST_UNIT) {
            let (live_key, key) =
                (Tag::LiveBytes.key().number(number), Tag::Segment.key().number(number).to_vec().into());
            match new {
                Some(used) => index.put(&live_key, &encode(&used.live_bytes))?,
                None => index.delete(&live_key)?,
            }
            changes.push(match listing(new.as_ref()) {
                listed if listed == listing(self.0.get(&number)) => continue,
                Some(listed) => Change::Put { key, value: encode(&listed).to_vec().into() },
                None => Change::Delete { key },
            });
        }
        changes.iter().try_for_each(|change| change.apply(index))?;
        Ok(changes)
    }

    pub fn apply(&mut self, revision: &Revision) {
        for (&number, new) in revision {
            match new {
                Some(used) => self.0.insert(number, *used),
                None => self.0.remove(&number),
            };
        }
    }
}
