//! Changes the entries that say where messages are, and all that follows from them: the times of expiry, the
//! live bytes of each segment, and the aliases of messages that have been moved.

use std::collections::BTreeMap;
use std::ops::Range;

use stowlog_index::Transaction;
use stowlog_journal::MAX_RUN_ENTRIES;

use super::usage::Tally;
use crate::Result;
use crate::format::checkpoint::Change;
use crate::format::encoding::{decode, encode};
use crate::format::keys::{Key, Tag, alias_key};
use crate::format::locations::{self, Entry, LAST};
use crate::format::op::Alias;
use crate::format::run::Run;
use crate::state::{Liveness, Table};
use crate::types::id::LaneId;

/// Sweeping this many aliases counts for as much as sweeping an entry. Each is a change for the snapshot.
const ALIASES_PER_ENTRY: usize = 4;

/// The aliases in `table` that name any of the messages of `stored`, each with those messages as its run.
pub(crate) fn aliases_of(table: &Table, stored: &Run) -> Result<Vec<(Alias, Run)>> {
    // An alias covers part of one record's run, of which this may be a later part.
    let first = Tag::Alias.key().number(stored.stored_order.saturating_sub(MAX_RUN_ENTRIES as u64));
    let mut all = Vec::new();
    for entry in table.range(&first, &Tag::Alias.key().number(stored.stored_order + stored.count())) {
        let alias = decode::<Alias>(&entry?.1).ok();
        all.extend(alias.and_then(|alias| alias.resolve(stored).map(|run| (alias, run))));
    }
    Ok(all)
}

fn expiry_key(lane: LaneId, bound: u64, runs: &[Run]) -> Option<Key> {
    let first_ms =
        runs.iter().map(|run| run.shared.expires_ms).filter(|expires_ms| *expires_ms != 0).min()?;
    Some(Tag::Expiry.key_for(lane).number(first_ms).number(lane.0).number(bound))
}

pub(crate) struct LocationWriter<'a> {
    pub index: Transaction<'a>,
    tally: Tally,
    /// `None` is a deletion.
    aliases: BTreeMap<Key, Option<Vec<u8>>>,
    /// A rebuild takes the aliases from the snapshot, and leaves them as they are.
    writes_aliases: bool,
    /// How many runs it may add by cutting acknowledged messages out of the middle of others.
    splits: usize,
    scratch: Vec<u8>,
}

impl<'a> LocationWriter<'a> {
    pub fn new(index: Transaction<'a>, splits: usize) -> Self {
        Self {
            index,
            tally: Tally::default(),
            aliases: BTreeMap::new(),
            writes_aliases: true,
            splits,
            scratch: Vec::new(),
        }
    }

    /// For messages whose aliases are in the table already.
    pub fn for_rebuild(index: Transaction<'a>, splits: usize) -> Self {
        Self { writes_aliases: false, ..Self::new(index, splits) }
    }

    /// Writes the aliases. Returns the transaction, the change in live bytes, and the changes for the snapshot.
    pub fn finish(mut self) -> Result<(Transaction<'a>, Tally, Vec<Change<'static>>)> {
        let change = |(key, value): (Key, Option<Vec<u8>>)| match value {
            Some(value) => Change::Put { key: key.to_vec().into(), value: value.into() },
            None => Change::Delete { key: key.to_vec().into() },
        };
        let changes: Vec<_> = self.aliases.into_iter().map(change).collect();
        changes.iter().try_for_each(|change| change.apply(&mut self.index))?;
        Ok((self.index, self.tally, changes))
    }

    fn last_entry(&mut self, lane: LaneId) -> Result<Entry> {
        let key = locations::key(lane, LAST);
        Entry::decode(&key, &self.index.get(&key)?.unwrap_or_default())
    }

    /// The entry that holds `sequence`, or would.
    fn entry(&mut self, lane: LaneId, sequence: u64) -> Result<Entry> {
        match self.index.seek(&locations::key(lane, sequence))? {
            Some((key, value)) if key.starts_with(&Tag::Locations.lane(lane)) => Entry::decode(&key, &value),
            _ => self.last_entry(lane),
        }
    }

    /// Puts `runs` in the place of those of `old`, in as many entries as they need.
    pub fn replace(&mut self, old: &Entry, mut runs: &[Run]) -> Result<()> {
        self.tally.count(&old.runs, -1);
        self.tally.count(runs, 1);
        if self.writes_aliases {
            self.replace_aliases(old, runs);
        }
        loop {
            let (full, rest) = runs.split_at(locations::fitting(runs));
            let Some(last) = full.last().filter(|_| !rest.is_empty()) else { break };
            self.write(old.lane, last.end() - 1, &[], full)?;
            runs = rest;
        }
        self.write(old.lane, old.bound, &old.runs, runs)
    }

    fn replace_aliases(&mut self, old: &Entry, new: &[Run]) {
        let is_among = |runs: &[Run], run: &Run| {
            runs.binary_search_by_key(&run.sequence, |found| found.sequence)
                .is_ok_and(|at| runs[at].count() == run.count())
        };
        for (runs, others, is_added) in [(&old.runs[..], new, false), (new, &old.runs[..], true)] {
            let changed = runs.iter().filter(|run| run.stored_order != run.order && !is_among(others, run));
            for alias in changed.filter_map(|run| Alias::of(old.lane, run)) {
                self.aliases.insert(
                    alias_key(alias.stored_order, alias.id),
                    is_added.then(|| encode(&alias).into_vec()),
                );
            }
        }
    }

    fn write(&mut self, lane: LaneId, bound: u64, old: &[Run], new: &[Run]) -> Result<()> {
        let key = locations::key(lane, bound);
        self.scratch = locations::encode(new, std::mem::take(&mut self.scratch));
        if new.is_empty() { self.index.delete(&key) } else { self.index.put(&key, &self.scratch) }?;
        let (was, is) = (expiry_key(lane, bound, old), expiry_key(lane, bound, new));
        if was != is {
            was.map(|key| self.index.delete(&key)).transpose()?;
            is.map(|key| self.index.put(&key, &[])).transpose()?;
        }
        Ok(())
    }

    /// Adds runs that come after all that the lane has.
    pub fn append(&mut self, lane: LaneId, runs: Vec<Run>) -> Result<()> {
        if runs.is_empty() {
            return Ok(());
        }
        let last = self.last_entry(lane)?;
        self.replace(&last, &last.runs.iter().cloned().chain(runs).collect::<Vec<_>>())
    }

    /// Adds runs, in order of sequence, wherever they belong. A message that the lane has already is left out.
    pub fn merge(&mut self, lane: LaneId, mut runs: &[Run]) -> Result<()> {
        let mut from = 0;
        while let Some(first) = runs.first().map(|run| run.sequence.max(from)) {
            let entry = self.entry(lane, first)?;
            let inside = first..entry.bound.saturating_add(1);
            let added = runs
                .iter()
                .take_while(|run| run.sequence < inside.end)
                .filter_map(|run| run.part(inside.clone()));
            let mut all: Vec<_> = entry.runs.iter().cloned().chain(added).collect();
            all.sort_by_key(|run| run.sequence);
            let mut merged = Vec::<Run>::with_capacity(all.len());
            all.iter().for_each(|run| merged.extend(run.part(merged.last().map_or(0, Run::end)..u64::MAX)));
            self.replace(&entry, &merged)?;
            from = inside.end;
            runs = &runs[runs.iter().take_while(|run| run.end() <= from).count()..];
        }
        Ok(())
    }

    /// What to index of `runs`. A split makes the index grow, which an acknowledgement on a full disk must not do.
    /// So once the splits are used up, a run only loses its ends, and the rest goes with later acknowledgements.
    pub fn live_parts(&mut self, live: &mut Liveness<'_>, runs: &[Run]) -> Result<Vec<Run>> {
        let mut parts = Vec::new();
        for run in runs {
            let first = parts.len();
            live.live_parts(run, &mut parts)?;
            match self.splits.checked_sub((parts.len() - first).saturating_sub(1)) {
                Some(left) => self.splits = left,
                None => {
                    let whole = run.part(parts[first].sequence..parts[parts.len() - 1].end());
                    parts.splice(first.., whole);
                }
            }
        }
        Ok(parts)
    }

    /// Removes the acknowledged messages in `range`, from no more than `budget` entries. Returns what is left of it.
    pub fn sweep(
        &mut self,
        lane: LaneId,
        mut range: Range<u64>,
        live: &mut Liveness<'_>,
        budget: &mut usize,
    ) -> Result<Range<u64>> {
        while !range.is_empty() && *budget > 0 {
            let (entry, aliases) = (self.entry(lane, range.start)?, self.aliases.len());
            let (runs, count) = (self.live_parts(live, &entry.runs)?, |runs: &[Run]| {
                runs.iter().map(Run::count).sum::<u64>()
            });
            if count(&runs) < count(&entry.runs) {
                self.replace(&entry, &runs)?;
            }
            range.start = entry.bound.saturating_add(1);
            *budget = budget.saturating_sub(1 + (self.aliases.len() - aliases) / ALIASES_PER_ENTRY);
        }
        Ok(range)
    }
}
