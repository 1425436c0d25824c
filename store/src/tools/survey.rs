//! Makes a [`StoreReport`] from the counters of each cursor and a few samples of its messages, so that
//! the time taken follows the number of cursors, and not of messages.

use std::fmt::Write;
use std::ops::Range;

use rustc_hash::FxHashMap;
use stowlog_journal::SegmentId;

use super::peek::Peek;
use super::report::{Backlog, DestinationReport, DiskReport, InDoubt, StoreReport, SubscriberReport};
use crate::engine::Core;
use crate::format::directory::INDEX_FILE;
use crate::format::keys::Tag;
use crate::state::bits::CHUNK;
use crate::state::{Kind, Place, State, Table, Unacked};
use crate::types::id::{CursorId, DestinationId, LaneId};
use crate::write::transaction::lane_of;
use crate::{Result, Store};

/// The lock is let go after this many cursors or samples, whichever comes first.
const WORK_PER_TURN: usize = 64;
const MESSAGES_PER_SAMPLE: u64 = 4;
const MAX_SAMPLES_PER_LANE: u64 = 32;
/// With many cursors each gets fewer samples, down to one a lane.
const SAMPLES_IN_ALL: u64 = 8192;

/// What is found of one cursor.
struct Finding {
    id: CursorId,
    kind: Kind,
    name: String,
    backlog: Backlog,
    /// The messages in the lane that a transaction's sends wait in.
    sends: u64,
    live_bytes: u64,
    reclaimable_bytes: u64,
}

struct Survey {
    samples_per_lane: u64,
    /// The garbage for each live byte of a segment.
    waste: FxHashMap<u64, f64>,
    work: usize,
}

impl Store {
    /// Describes every destination, subscriber and transaction in doubt, and what holds the disk.
    ///
    /// It blocks for about one small read for each cursor with a backlog. Writers carry on meanwhile, so
    /// two destinations may be described as of slightly different moments.
    pub fn report(&self) -> Result<StoreReport> {
        let core = &*self.running.core;
        let mut report = StoreReport { time_ms: core.runtime.unix_ms(), ..StoreReport::default() };
        let (mut named, findings) = core
            .with(|inner| Ok(list(&inner.state)))
            .and_then(|(named, cursors)| Ok((named, examine_all(core, &cursors)?)))?;
        let mut live_bytes = 0;
        for cursors in findings.chunk_by(|a, b| a.id.destination == b.id.destination) {
            let first = &cursors[0];
            live_bytes += cursors.iter().map(|cursor| cursor.live_bytes).max().unwrap_or(0);
            match &first.kind {
                Kind::Named(_) => {
                    named.entry(first.id.destination).and_modify(|found| add_cursors(found, cursors));
                }
                Kind::Delayed { target } => {
                    named.entry(*target).and_modify(|found| {
                        found.delayed = first.backlog.messages;
                        found.live_bytes += first.live_bytes;
                        found.reclaimable_bytes += first.reclaimable_bytes;
                    });
                }
                Kind::Staging(phase) => report.in_doubt.extend(phase.xid().map(|xid| InDoubt {
                    xid: hexadecimal(xid),
                    sends: first.sends,
                    other_steps: first.backlog.messages - first.sends,
                    live_bytes: first.live_bytes,
                })),
            }
        }
        report.destinations = named.into_values().collect();
        report.destinations.sort_unstable_by(|a, b| (a.topic, &a.name).cmp(&(b.topic, &b.name)));
        report.disk = self.divide_disk(live_bytes)?;
        Ok(report)
    }

    fn divide_disk(&self, live_bytes: u64) -> Result<DiskReport> {
        let (core, stats) = (&self.running, self.stats());
        let written: u64 = core.journal.pool().live().iter().map(|segment| u64::from(segment.end())).sum();
        // A reader that found no index has built one elsewhere.
        let index_bytes = core.disk.file_len(INDEX_FILE).unwrap_or(0);
        let (used, live_bytes) = (written + index_bytes + stats.spill_bytes, live_bytes.min(written));
        let total_bytes = stats.disk_bytes.max(used);
        Ok(DiskReport {
            total_bytes,
            live_bytes,
            reclaimable_bytes: written - live_bytes,
            spare_bytes: total_bytes - used,
            index_bytes,
            spill_bytes: stats.spill_bytes,
        })
    }
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").expect("a string takes any text");
        text
    })
}

fn list(state: &State) -> (FxHashMap<DestinationId, DestinationReport>, Vec<CursorId>) {
    let (mut named, mut cursors) = (FxHashMap::default(), Vec::new());
    for (&destination, found) in &state.destinations {
        cursors.extend(found.cursors.keys().map(|&number| CursorId { destination, number }));
        if let Some(address) = found.address() {
            let (name, topic, temporary) = (address.name().into(), address.topic, address.temporary);
            named.insert(destination, DestinationReport { name, topic, temporary, ..Default::default() });
        }
    }
    cursors.sort_unstable();
    (named, cursors)
}

fn examine_all(core: &Core, cursors: &[CursorId]) -> Result<Vec<Finding>> {
    let samples_per_lane = (SAMPLES_IN_ALL / cursors.len().max(1) as u64).clamp(1, MAX_SAMPLES_PER_LANE);
    let mut survey = Survey { samples_per_lane, waste: FxHashMap::default(), work: 0 };
    let (mut findings, mut cursors) = (Vec::with_capacity(cursors.len()), cursors.iter().peekable());
    while cursors.peek().is_some() {
        let (mut peek, mut peeked) = (Peek::default(), Vec::new());
        survey.work = 0;
        core.with(|inner| {
            while let Some(&id) = cursors.next_if(|_| survey.work < WORK_PER_TURN) {
                let Some((finding, oldest)) = survey.examine(&mut inner.state, id)? else { continue };
                if let Some((lane, place)) = oldest {
                    peek.add(core, inner, lane, place);
                    peeked.push(findings.len());
                }
                findings.push(finding);
            }
            Ok(())
        })?;
        for (at, timestamp_ms) in peeked.into_iter().zip(peek.timestamps_ms(core)?) {
            findings[at].backlog.oldest_ms = timestamp_ms;
        }
    }
    Ok(findings)
}

type Oldest = Option<(LaneId, Place)>;

impl Survey {
    /// `None` if the cursor has been deleted since it was listed.
    fn examine(&mut self, state: &mut State, id: CursorId) -> Result<Option<(Finding, Oldest)>> {
        let State { destinations, table, locator, .. } = state;
        let found =
            destinations.get(&id.destination).and_then(|owner| Some((owner, owner.cursors.get(&id.number)?)));
        let Some((destination, cursor)) = found else { return Ok(None) };
        let (messages, bytes) = destination.backlog(cursor);
        let in_flight = cursor.tracks.iter().map(|track| track.leased.len()).sum();
        let mut finding = Finding {
            id,
            kind: destination.kind.clone(),
            name: cursor.name.to_string(),
            backlog: Backlog {
                messages,
                bytes,
                oldest_ms: None,
                consumers: cursor.consumers.len() as u64,
                in_flight,
            },
            sends: 0,
            live_bytes: 0,
            reclaimable_bytes: 0,
        };
        let mut oldest: Oldest = None;
        self.work += 1;
        for (lane, track) in destination.lanes.iter().zip(&cursor.tracks) {
            let depth = track.depth(lane.end);
            if lane.id == lane_of(id.destination, true) {
                finding.sends = depth;
            }
            let (wanted, mut samples) = (depth.div_ceil(MESSAGES_PER_SAMPLE).min(self.samples_per_lane), 0);
            let (mut from, mut overhead, mut waste) = (0, 0, 0.0);
            while samples < wanted
                && let Some(sequence) = next_unacked(table, track.unacked, from..lane.end)?
            {
                let place = locator.expect(table, lane, sequence)?;
                if oldest.is_none_or(|(_, older)| place.order < older.order) {
                    oldest = Some((lane.id, place));
                }
                overhead += u64::from(place.location.bytes.saturating_sub(place.size));
                waste += self.waste_in(table, place.location.segment)?;
                from = sequence + (lane.end - sequence).div_ceil(wanted - samples);
                samples += 1;
            }
            self.work += samples.saturating_sub(1) as usize;
            if !lane.id.is_volatile() {
                let live =
                    lane.total_bytes.saturating_sub(track.passed_bytes) + depth * overhead / samples.max(1);
                finding.live_bytes += live;
                finding.reclaimable_bytes += (live as f64 * waste / samples.max(1) as f64) as u64;
            }
        }
        Ok(Some((finding, oldest)))
    }

    /// As of the last checkpoint. A segment that it does not list counts as having none.
    fn waste_in(&mut self, table: &Table, segment: u64) -> Result<f64> {
        if let Some(waste) = self.waste.get(&segment) {
            return Ok(*waste);
        }
        let listed = table.read::<(SegmentId, u32)>(&Tag::Segment.key().number(segment))?;
        let live = table.read::<u32>(&Tag::LiveBytes.key().number(segment))?;
        let waste = listed
            .zip(live)
            .map_or(0.0, |((_, end), live)| f64::from(end.saturating_sub(live)) / f64::from(live.max(1)));
        self.waste.insert(segment, waste);
        Ok(waste)
    }
}

/// Unlike a browser, it sees the messages that are held.
fn next_unacked(table: &Table, unacked: Unacked, mut within: Range<u64>) -> Result<Option<u64>> {
    while !within.is_empty() {
        let first = unacked.skip_acknowledged(table, within.start)?;
        let (chunk, end) = (unacked.chunk(table, first / CHUNK)?, (first / CHUNK + 1) * CHUNK);
        if let Some(found) = (first..end.min(within.end)).find(|sequence| chunk.contains(*sequence)) {
            return Ok(Some(found));
        }
        within.start = end;
    }
    Ok(None)
}

/// Cursors mostly acknowledge in order, so the longest backlog is taken to contain the others.
fn add_cursors(report: &mut DestinationReport, all: &[Finding]) {
    let mut cursors: Vec<_> = all.iter().filter(|cursor| !cursor.id.retains()).collect();
    cursors.sort_by_key(|cursor| std::cmp::Reverse(cursor.live_bytes));
    let live_bytes = |rank: usize| cursors.get(rank).map_or(0, |cursor| cursor.live_bytes);
    let Some(longest) = all.iter().max_by_key(|cursor| cursor.live_bytes) else { return };
    report.live_bytes += longest.live_bytes;
    report.reclaimable_bytes += longest.reclaimable_bytes;
    report.retained_bytes = longest.live_bytes - live_bytes(0);
    for cursor in &cursors {
        let (total, own) = (&mut report.backlog, cursor.backlog);
        (total.messages, total.bytes) = (total.messages.max(own.messages), total.bytes.max(own.bytes));
        total.oldest_ms = total.oldest_ms.into_iter().chain(own.oldest_ms).min();
        total.consumers += own.consumers;
        total.in_flight += own.in_flight;
        report.subscribers.extend(report.topic.then(|| SubscriberReport {
            name: cursor.name.clone(),
            backlog: own,
            live_bytes: cursor.live_bytes,
            exclusive_bytes: cursor.live_bytes.saturating_sub(live_bytes(1)),
            reclaimable_bytes: cursor.reclaimable_bytes,
        }));
    }
    report.subscribers.sort_by(|a, b| a.name.cmp(&b.name));
}
