//! Makes the index again from the journal: the table from the snapshot, and the locations from the
//! segments that it lists.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use stowlog_index::{Tree, Version};
use stowlog_journal::{Found, Pool, Scanner};

use crate::checkpoint::{Chain, LocationWriter, Usage, aliases_of};
use crate::format::checkpoint::Anchor;
use crate::format::encoding::encode;
use crate::format::keys::Tag;
use crate::format::record::{Logged, decode};
use crate::format::run::Run;
use crate::state::{State, Table};
use crate::types::id::LaneId;
use crate::{Error, Result, Tuning};

/// Progress is logged this often.
pub(crate) const LOG_EVERY: Duration = Duration::from_secs(1);

/// Fills the empty `tree` with the checkpoint that `anchor` describes. `progress` is given the bytes
/// read so far, and the total. It [splits](LocationWriter::live_parts) no more runs than `splits`.
pub(crate) fn rebuild(
    tree: &mut Tree,
    owner: u128,
    anchor: &Anchor,
    pool: &Arc<Pool>,
    (tuning, splits): (&Tuning, usize),
    mut progress: impl FnMut(u64, u64),
) -> Result<()> {
    let Some(snapshot) = anchor.snapshot else { return Ok(()) };
    let (chain, mut done_bytes) = (Chain::find(pool, snapshot)?, 0);
    let mut index = tree.begin();
    chain.replay(pool, &mut index, |bytes| {
        done_bytes += bytes;
        progress(done_bytes, chain.bytes());
    })?;
    // No head names this version, so a crash from here on starts the rebuild again.
    index.commit(Version { owner: !owner, generation: 0 })?;

    let state = State::load(Table::new(tree.snapshot()))?;
    let usage = Usage::load(state.table(), pool)?;
    let total_bytes = done_bytes + usage.0.values().map(|used| u64::from(used.end)).sum::<u64>();
    let has_aliases = state.table().with_prefix(&Tag::Alias.key()).next().is_some();
    let (mut locations, mut scanner) =
        (LocationWriter::for_rebuild(tree.begin(), splits), Scanner::new(pool));
    let (mut found, mut found_bytes, mut unswept) = (Vec::new(), 0, BTreeMap::new());
    for (&number, used) in &usage.0 {
        let segment = pool.get(number).expect("a listed segment has been declared");
        scanner.scan(&segment, used.end, |item| {
            let logged = match item {
                Found::Record(record, location) => decode(record, location, true),
                // Where its messages are is known, and whoever reads a damaged one is told.
                Found::DamagedValue(record, location, _) => decode(record, location, false),
                Found::Gap(damage) => return Err(Error::from(damage)),
            };
            let Some(Logged::Append { lane, run, .. }) = logged else { return Ok(()) };
            // Some record holds all the messages of an alias, and only that one is used, so that the alias and
            // the index go on agreeing.
            let aliases = if has_aliases { aliases_of(state.table(), &run)? } else { Vec::new() };
            let whole = aliases.into_iter().filter(|(alias, run)| alias.count == run.count());
            for (lane, run) in whole.map(|(alias, run)| (alias.id.lane, run)).chain([(lane, run)]) {
                found_bytes += size_of::<Run>() + run.count() as usize * size_of::<u32>();
                found.push((lane, run));
            }
            if found_bytes >= tuning.budget.dirty_state_bytes {
                found_bytes = 0;
                index_live(&state, &mut locations, std::mem::take(&mut found), &mut unswept)?;
            }
            Ok(())
        })?;
        done_bytes += u64::from(used.end);
        progress(done_bytes, total_bytes);
    }
    index_live(&state, &mut locations, found, &mut unswept)?;

    let (mut index, tally, _) = locations.finish()?;
    unswept.iter().try_for_each(|(lane, range)| index.put(&Tag::Unswept.lane(*lane), &encode(range)))?;
    // A segment left with nothing live stays listed, as in the snapshot, until the next checkpoint frees it.
    for (number, used) in usage.revise(tally, &[], &BTreeSet::new(), 0)? {
        used.map(|used| index.put(&Tag::LiveBytes.key().number(number), &encode(&used.live_bytes)))
            .transpose()?;
    }
    Ok(index.commit(anchor.version(owner))?)
}

/// Indexes the live parts of `found`. A run that has been moved is indexed whole, as its alias has it, and is
/// added to `unswept` for checkpoints to trim.
fn index_live(
    state: &State,
    locations: &mut LocationWriter<'_>,
    mut found: Vec<(LaneId, Run)>,
    unswept: &mut BTreeMap<LaneId, Range<u64>>,
) -> Result<()> {
    found.sort_unstable_by_key(|(lane, run)| (*lane, run.sequence));
    for runs in found.chunk_by(|a, b| a.0 == b.0) {
        let (lane, mut liveness, mut kept) = (runs[0].0, state.liveness(runs[0].0), Vec::new());
        for (_, run) in runs {
            if run.stored_order == run.order {
                kept.extend(locations.live_parts(&mut liveness, std::slice::from_ref(run))?);
                continue;
            }
            if liveness.next(run.sequences())? != Some(run.sequences()) {
                let range = unswept.entry(lane).or_insert(run.sequences());
                *range = range.start.min(run.sequence)..range.end.max(run.end());
            }
            kept.push(run.clone());
        }
        kept.sort_by_key(|run| run.sequence);
        locations.merge(lane, &kept)?;
    }
    Ok(())
}
