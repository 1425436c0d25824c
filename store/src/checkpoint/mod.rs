//! The background work that keeps memory, restart time and disk use bounded: checkpoints and compaction.

pub(crate) mod compaction;
pub(crate) mod places;
pub(crate) mod snapshot;
pub(crate) mod usage;
mod write;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stowlog_index::{Tree, Version};
use stowlog_journal::Pool;

use self::snapshot::{Chain, SnapshotEnd};
use self::usage::Usage;
use crate::Result;
use crate::engine::Report;
use crate::format::keys::{self, Tag};
use crate::state::{Table, table};
use crate::types::id::LaneId;

/// What the journal's head records of the last checkpoint.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Anchor {
    /// Counts the checkpoints. It names the index's root.
    pub generation: u64,
    pub snapshot: Option<SnapshotEnd>,
    /// The cold segment that compaction is filling.
    pub cold: Option<u64>,
}

impl Anchor {
    pub fn check_snapshot(&self, pool: &Pool) -> Result<()> {
        self.snapshot.map_or(Ok(()), |end| Chain::find(pool, end)?.visit(pool, |_| Ok(()), |_| {}))
    }

    pub fn version(&self, owner: u128) -> Version {
        Version { owner, generation: self.generation }
    }
}

/// The last checkpoint, as the next one needs it.
pub(crate) struct LastCheckpoint {
    pub tree: Tree,
    owner: u128,
    pub anchor: Anchor,
    /// `None` if there is no snapshot that can be added to.
    chain: Option<Chain>,
    pub usage: Usage,
    /// Messages that may have died, in lanes too long for one checkpoint to sweep.
    pub unswept: BTreeMap<LaneId, Range<u64>>,
}

impl LastCheckpoint {
    /// Reads the last from `tree`, and declares its segments to the pool.
    pub fn load(tree: Tree, owner: u128, anchor: Anchor, pool: &Arc<Pool>) -> Result<Self> {
        let table = Table::new(tree.snapshot());
        let usage = Usage::load(&table, pool)?;
        let mut unswept = BTreeMap::new();
        for entry in table.with_prefix(&Tag::Unswept.key()) {
            let (key, value) = entry?;
            unswept.insert(LaneId(keys::numbers::<1>(&key)[0]), table::decode(&value)?);
        }
        let chain = match anchor.snapshot.map(|end| Chain::find(pool, end)).transpose() {
            Err(error @ crate::Error::Corrupt(_)) => {
                tracing::warn!("the snapshot will be written afresh from the index, since {error}");
                None
            }
            chain => chain?,
        };
        Ok(Self { tree, owner, anchor, chain, usage, unswept })
    }

    pub fn report(&self, report: &mut Report) {
        report.snapshot = self.anchor.snapshot.map(|end| (end.segment, end.end));
        (report.index_bytes, report.live_bytes) = (self.tree.stats().file_bytes, self.usage.live_bytes());
    }
}
