//! The segment files: which are live, which are spare, and the reserves for a full disk.

mod upkeep;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use stowlog_disk::sync::Mutex;
use stowlog_disk::{Disk, File, Notifier, Runtime};

use crate::health::Health;
use crate::segment::file_name;
use crate::{Config, Error, Result, Segment, SegmentId};

const MAX_OPEN_FILES: usize = 64;
/// The journal is in a rush when it fills a segment this quickly, and until it fills one at half the rate.
const RUSH_BYTES_PER_MICROSECOND: u128 = 1200;
/// Where syncs are slow, it is in a rush already when starting a segment takes this share of filling one.
const RUSH_START_SHARE: u128 = 8;

/// What a write is for, which decides how far into the reserves it may reach (invariant 10).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Checkpoints and compaction, which free segments.
    Maintenance,
    /// Acknowledgements and the like, which let maintenance free segments.
    Release,
    /// New data. It is refused unless both reserves are whole.
    Growth,
}

impl Class {
    /// The spare segments that a write of this class must leave.
    pub(crate) const fn floor(self) -> usize {
        match self {
            Self::Maintenance => 0,
            Self::Release => 2,
            Self::Growth => 4,
        }
    }
}

#[derive(Clone, Copy)]
struct Spare {
    slot: u32,
    bytes: u32,
    /// Its blocks have been written before, so that writing them again changes no file system metadata.
    written: bool,
}

/// A segment just taken from the pool. Its header is not yet written.
pub(crate) struct Fresh {
    pub segment: Arc<Segment>,
    pub file: File,
    pub written: bool,
    /// The file was made longer, and that is not yet durable.
    pub grown: bool,
}

#[derive(Default)]
struct State {
    live: BTreeMap<u64, Arc<Segment>>,
    next_number: u64,
    /// The slots that have a file.
    slots: BTreeSet<u32>,
    /// The best to take is at the back.
    spares: VecDeque<Spare>,
    /// Free files of the wrong length.
    misfits: Vec<u32>,
    /// Why the last attempt to add a spare failed.
    refusal: Option<Error>,
    last_taken: Option<Duration>,
    /// When the last segment for new data was taken, and its length.
    last_growth: Option<(Duration, u32)>,
    /// How long the last two segments took to start. One slow start says nothing about the disk.
    starts: [Duration; 2],
    rush: bool,
    /// How many large segments a second takes at the latest pace.
    large_per_second: usize,
    waiters: Vec<Waker>,
    closing: bool,
    released: bool,
}

/// All the segments of a journal.
pub struct Pool {
    pub(crate) disk: Disk,
    pub(crate) runtime: Runtime,
    pub(crate) health: Health,
    pub(crate) notifier: Notifier,
    pub(crate) journal_id: u128,
    pub(crate) block_bytes: usize,
    pub(crate) config: Config,
    this: Weak<Pool>,
    state: Mutex<State>,
    /// Most recently used last.
    files: Mutex<VecDeque<(u32, File)>>,
}

impl Pool {
    pub(crate) fn new(
        (disk, runtime, health): (Disk, Runtime, Health),
        config: Config,
        (journal_id, block_bytes): (u128, usize),
        slots: BTreeSet<u32>,
    ) -> Arc<Self> {
        let (state, files) = (Mutex::new(State { slots, ..State::default() }), Mutex::default());
        Arc::new_cyclic(|this| {
            let (this, notifier) = (this.clone(), Notifier::default());
            Self { disk, runtime, health, notifier, journal_id, block_bytes, config, this, state, files }
        })
    }

    /// The live segment with this number.
    pub fn get(&self, number: u64) -> Option<Arc<Segment>> {
        self.state.lock().live.get(&number).cloned()
    }

    /// All the live segments, oldest first.
    pub fn live(&self) -> Vec<Arc<Segment>> {
        self.state.lock().live.values().cloned().collect()
    }

    pub(crate) fn is_released(&self) -> bool {
        self.state.lock().released
    }

    /// Declares, during recovery, that a segment is live and holds frames up to `end`. Every file
    /// that is neither declared nor replayed becomes a spare.
    pub fn keep(&self, id: SegmentId, end: u32) -> Result<Arc<Segment>> {
        let mut state = self.state.lock();
        if !state.slots.contains(&id.slot) {
            return Err(Error::corrupt(self.disk.path(&file_name(id.slot)), 0u32, "the segment is missing"));
        }
        state.next_number = state.next_number.max(id.number.saturating_add(1));
        let new = || Arc::new(Segment::new(id, end.min(id.bytes), self.this.clone()));
        Ok(state.live.entry(id.number).or_insert_with(new).clone())
    }

    /// Frees a segment that no durable checkpoint lists, as soon as its last reader lets go.
    pub fn retire(&self, number: u64) {
        let segment = self.state.lock().live.remove(&number);
        segment.inspect(|segment| segment.mark_retired());
    }

    /// The length of an ordinary segment.
    pub fn segment_bytes(&self) -> u32 {
        self.config.segment_bytes
    }

    /// The total length of the live segments, and of the spare ones.
    pub fn bytes(&self) -> (u64, u64) {
        let state = self.state.lock();
        let live = state.live.values().map(|segment| u64::from(segment.id().bytes)).sum();
        (live, state.spares.iter().map(|spare| u64::from(spare.bytes)).sum())
    }

    /// How many segments could be taken for this class of write, if the disk has no room for more.
    pub fn limit(&self, class: Class) -> Option<usize> {
        let state = self.state.lock();
        state.refusal.as_ref().map(|_| state.spares.len().saturating_sub(class.floor()))
    }

    /// Goes back to ordinary segments until the pace calls for large ones again, so that the next cut
    /// leaves a large one behind.
    pub fn stop_large_segments(&self) {
        self.state.lock().rush = false;
        self.notifier.notify();
    }

    /// Whether a segment of this length is larger than is called for, and an ordinary one is to hand.
    pub(crate) fn is_too_large_now(&self, bytes: u32) -> bool {
        let state = self.state.lock();
        let ordinary = state.spares.iter().filter(|spare| spare.bytes == self.segment_bytes()).count();
        bytes > self.segment_bytes() && !state.rush && ordinary > Class::Release.floor()
    }

    pub(crate) fn file(&self, slot: u32) -> Result<File> {
        let mut files = self.files.lock();
        let cached = files.iter().rposition(|(open, _)| *open == slot).and_then(|at| files.remove(at));
        if files.len() == MAX_OPEN_FILES {
            files.pop_front();
        }
        let file = match cached {
            Some((_, file)) => file,
            None if self.config.read_only => crate::handover::open(&self.disk, &file_name(slot))?,
            None => self.disk.open_file(&file_name(slot))?,
        };
        files.push_back((slot, file.clone()));
        Ok(file)
    }

    /// Ready once there are `count` spares, or it is known that there cannot be.
    fn poll_spares(&self, state: &mut State, count: usize, waker: &Waker) -> Poll<Result<()>> {
        if state.spares.len() >= count {
            return Poll::Ready(Ok(()));
        }
        self.health.check()?;
        if let Some(refusal) = &state.refusal {
            return Poll::Ready(Err(refusal.clone()));
        }
        if !state.waiters.iter().any(|waiter| waiter.will_wake(waker)) {
            state.waiters.push(waker.clone());
        }
        self.notifier.notify();
        Poll::Pending
    }

    /// Ready once the reserves are whole, which new data needs even in a segment that has room.
    pub(crate) fn poll_reserves(&self, waker: &Waker) -> Poll<Result<()>> {
        self.poll_spares(&mut self.state.lock(), Class::Growth.floor(), waker)
    }

    /// Takes a spare, made longer if it is shorter than `bytes`.
    pub(crate) fn poll_take(&self, class: Class, bytes: usize, waker: &Waker) -> Poll<Result<Fresh>> {
        let mut state = self.state.lock();
        std::task::ready!(self.poll_spares(&mut state, class.floor() + 1, waker))?;
        let now = self.runtime.elapsed();
        if let Some((then, filled)) = state.last_growth.filter(|_| class == Class::Growth) {
            let start_us = state.starts[0].min(state.starts[1]).as_micros();
            let most_us = (u128::from(filled) / RUSH_BYTES_PER_MICROSECOND)
                .max(RUSH_START_SHARE * start_us * u128::from(filled) / u128::from(self.segment_bytes()));
            let took_us = now.saturating_sub(then).as_micros().max(1);
            state.rush = took_us <= most_us << u32::from(state.rush);
            let bytes_per_second = u128::from(filled) * 1_000_000 / took_us;
            state.large_per_second =
                (bytes_per_second / u128::from(self.config.large_segment_bytes)) as usize;
        }
        let wants_large = state.rush && class == Class::Growth;
        let suits = |spare: &Spare| (spare.bytes > self.segment_bytes()) == wants_large;
        let at = state.spares.iter().rposition(suits).unwrap_or(state.spares.len() - 1);
        let spare = state.spares[at];
        let file = self.file(spare.slot)?;
        let bytes = bytes.next_multiple_of(self.block_bytes).max(spare.bytes as usize) as u32;
        let grown = bytes > spare.bytes;
        if grown {
            file.allocate(bytes.into())?;
        }
        state.spares.remove(at);
        state.last_taken = Some(now);
        if class == Class::Growth {
            state.last_growth = Some((now, bytes));
        }
        let id =
            SegmentId { number: state.next_number, slot: spare.slot, salt: self.runtime.random(), bytes };
        let segment = Arc::new(Segment::new(id, self.block_bytes as u32, self.this.clone()));
        state.next_number += 1;
        state.live.insert(id.number, segment.clone());
        self.notifier.notify();
        Poll::Ready(Ok(Fresh { segment, file, written: spare.written, grown }))
    }

    pub(crate) fn note_start(&self, took: Duration) {
        let mut state = self.state.lock();
        state.starts = [state.starts[1], took];
    }

    pub(crate) fn take_back(&self, id: SegmentId) {
        let mut state = self.state.lock();
        if id.bytes == self.segment_bytes() || state.rush && id.bytes == self.config.large_segment_bytes {
            state.spares.push_back(Spare { slot: id.slot, bytes: id.bytes, written: true });
        } else {
            state.misfits.push(id.slot);
            state.refusal = None;
        }
        let waiters = std::mem::take(&mut state.waiters);
        drop(state);
        waiters.into_iter().for_each(Waker::wake);
        self.notifier.notify();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.release_directory();
    }
}
