//! Makes the index again from the journal: the table from the snapshot, and the places from the
//! segments that it lists.

use std::sync::Arc;
use std::time::Duration;

use stowlog_index::{Tree, Version};
use stowlog_journal::{Found, Pool, Scanner};

use crate::api::options::Tuning;
use crate::checkpoint::Anchor;
use crate::checkpoint::places::Places;
use crate::checkpoint::snapshot::Chain;
use crate::checkpoint::usage::Usage;
use crate::format::keys::Tag;
use crate::state::{Liveness, Op, Place, State, Table, table};
use crate::types::id::LaneId;
use crate::{Error, Result};

/// Progress is logged this often.
pub(crate) const LOG_EVERY: Duration = Duration::from_secs(1);

/// Fills the empty `tree` with the checkpoint that `anchor` describes. `progress` is given the bytes
/// read so far, and the total.
pub(crate) fn rebuild(
    tree: &mut Tree,
    owner: u128,
    anchor: &Anchor,
    pool: &Arc<Pool>,
    tuning: &Tuning,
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
    let usage = Usage::load(&state.table, pool)?;
    let total_bytes = done_bytes + usage.0.values().map(|used| u64::from(used.end)).sum::<u64>();
    let (mut places, mut scanner, mut found) = (Places::new(tree.begin()), Scanner::new(pool), Vec::new());
    let most_found = (tuning.budget.dirty_state_bytes / size_of::<(LaneId, Place)>()).max(1);
    for (&number, used) in &usage.0 {
        let segment = pool.get(number).expect("a listed segment has been declared");
        scanner.scan(&segment, used.end, |item| {
            let (record, location) = match item {
                // Its place is known, and whoever reads it is told of the damage.
                Found::Record(record, location) | Found::DamagedValue(record, location, _) => {
                    (record, location)
                }
                Found::Gap(damage) => return Err(Error::from(damage)),
            };
            if let Some(Op::Append { id, expires_ms, envelope_bytes }) =
                Op::from_record(record).filter(|_| !record.key().is_empty())
            {
                let size = (record.value().len() as u32).saturating_sub(envelope_bytes);
                found.push((
                    id.lane,
                    Place { sequence: id.sequence, order: id.order, expires_ms, location, size },
                ));
            }
            if found.len() >= most_found { index_the_living(&state, &mut places, &mut found) } else { Ok(()) }
        })?;
        done_bytes += u64::from(used.end);
        progress(done_bytes, total_bytes);
    }
    index_the_living(&state, &mut places, &mut found)?;

    let Places { mut index, tally, .. } = places;
    // A segment left with nothing live stays listed, as in the snapshot, until the next checkpoint frees it.
    for (number, used) in
        usage.revise(tally, &[], 0)?.into_iter().filter_map(|(number, used)| Some((number, used?)))
    {
        index.put(&Tag::LiveBytes.key().number(number), &table::encode(&used.live_bytes))?;
    }
    Ok(index.commit(anchor.version(owner))?)
}

fn index_the_living(state: &State, places: &mut Places<'_>, found: &mut Vec<(LaneId, Place)>) -> Result<()> {
    found.sort_unstable_by_key(|(lane, place)| (*lane, place.sequence));
    for run in found.chunk_by(|a, b| a.0 == b.0) {
        let (lane, mut living) = (run[0].0, run.iter().map(|(_, place)| *place).collect());
        Liveness::new(&state.table, &state.tracks_of(lane)).retain(&mut living)?;
        places.merge(lane, &living)?;
    }
    found.clear();
    Ok(())
}
