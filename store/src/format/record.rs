//! Turns runs and ops into the journal's records, and is the one place that decodes those.
//!
//! | record | key | value |
//! |---|---|---|
//! | a run | its lane, its first sequence and what its messages [share](Shared) | an entry for each message |
//! | an op | a marker, then the op | nothing |
//! | an op too long for a key | nothing | a marker, then the op |

use smallvec::SmallVec;
use stowlog_journal::{Entries, Location, Record, SideLog};

use super::encoding::encode;
use super::format1;
use super::op::Op;
use super::run::{Run, Shared, Sizes};
use crate::Result;
use crate::types::id::LaneId;

/// Format 1's ops, and the records of a snapshot, start with a smaller byte.
const OP_MARKER: u8 = 0x7f;
/// The lane in the key of a copy of moved messages. No destination has it, so only their alias finds them.
const NO_LANE: LaneId = LaneId(0);

pub(crate) enum Logged<'a> {
    /// New messages, and the sequences of those among them that fail their checksums.
    Append {
        lane: LaneId,
        run: Run,
        damaged: Vec<u64>,
    },
    Op(Op<'a>),
}

#[inline]
pub(crate) fn encode_op(op: &Op<'_>) -> SmallVec<[u8; 64]> {
    encode(&(OP_MARKER, op))
}

pub(crate) fn run_key(lane: LaneId, run: &Run) -> SmallVec<[u8; 64]> {
    match run.stored_order == run.order {
        true => encode(&(lane, run.sequence, &run.shared)),
        false => encode(&(NO_LANE, 0u64, Shared { note: None, ..run.shared })),
    }
}

/// The entries of a run that has been read, to be written again as they are.
pub(crate) fn stored_entries<'a>(run: &Run, bytes: &'a [u8]) -> Entries<'a> {
    Entries::Numbered { bytes, count: run.count() as usize }
}

/// Copies an intact run of `lane`, which takes `bytes`, to a record of its own.
pub(crate) fn copy_run(log: &mut SideLog, lane: LaneId, run: &Run, bytes: &[u8]) -> Result<Location> {
    Ok(match run.shared.is_format_1.then(|| Record::parse(bytes)).flatten() {
        Some(record) => log.copy(record),
        None => log.push_run(&run_key(lane, run), run.stored_order, stored_entries(run, bytes)),
    }?)
}

/// What a record at `location` holds. Its key must be intact, and `is_intact` says whether all of it is.
pub(crate) fn decode(record: Record<'_>, location: Location, is_intact: bool) -> Option<Logged<'_>> {
    let (lane, run, damaged) = if let Some(entries) = record.run() {
        let (lane, sequence, shared): (_, u64, Shared) = postcard::from_bytes(record.key()).ok()?;
        let (mut sizes, mut damaged) = (Sizes::NONE, Vec::new());
        let mut add = |bytes: usize, is_intact: bool| {
            damaged.extend((!is_intact).then_some(sequence.wrapping_add(sizes.count())));
            (bytes as u32).checked_sub(shared.overhead).map(|size| sizes.push(size))
        };
        match is_intact {
            true => entries.lengths().try_for_each(|bytes| add(bytes, true)),
            false => entries.salvage().into_iter().try_for_each(|(bytes, is_intact)| add(bytes, is_intact)),
        }?;
        let (order, offset) =
            (entries.first(), location.offset + location.bytes - record.value().len() as u32);
        (
            lane,
            Run { sequence, order, stored_order: order, segment: location.segment, offset, shared, sizes },
            damaged,
        )
    } else if let Some((lane, run)) = format1::append(record, location) {
        let damaged = (!is_intact).then_some(run.sequence).into_iter().collect();
        (lane, run, damaged)
    } else {
        let op = match (record.key(), record.value()) {
            ([OP_MARKER, op @ ..], []) => whole_op(op),
            ([], [OP_MARKER, op @ ..]) if is_intact => whole_op(op),
            (op, []) => format1::op(op, true),
            ([], op) if is_intact => format1::op(op, false),
            _ => None,
        };
        return op.map(Logged::Op);
    };
    run.is_plausible().then_some(Logged::Append { lane, run, damaged })
}

fn whole_op(bytes: &[u8]) -> Option<Op<'_>> {
    postcard::take_from_bytes(bytes).ok().filter(|(_, rest)| rest.is_empty()).map(|(op, _)| op)
}

impl Logged<'_> {
    pub fn is_volatile(&self) -> bool {
        match self {
            Self::Append { lane, .. } => lane.is_volatile(),
            Self::Op(op) => op.is_volatile(),
        }
    }
}
