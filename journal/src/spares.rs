//! The free segment files: a few are kept allocated, both for speed and as the reserves for a full disk.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use stowlog_disk::sync::Mutex;
use stowlog_disk::{File, Notifier, Step};

use crate::directory::Directory;
use crate::names::DIRECTORY;
use crate::{Error, Result};

/// The journal counts as busy for this long after it has taken a segment.
const BUSY_FOR: Duration = Duration::from_secs(2);
const RETRY_WHEN_FULL: Duration = Duration::from_millis(200);
/// The space of a spare that was given up is left free for this long.
const LEAVE_ROOM_FOR: Duration = Duration::from_secs(1);
/// Files made together share one commit of the file system's own journal.
const CREATE_TOGETHER: usize = 4;
/// The large spares that are kept ready, and the most that are kept unless a second takes more.
const LARGE_SPARES: std::ops::Range<usize> = 2..6;
const IDLE_SPARES: usize = Class::Growth.floor() + 1;
/// Segments become large at this rate of writing, and stay so down to half of it.
const LARGE_FROM_BYTES_PER_MICROSECOND: u128 = 1200;
/// Where syncs are slow, they become large once starting a segment takes this share of filling one.
const LARGE_FROM_START_SHARE: u128 = 8;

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
pub(crate) struct Spare {
    pub slot: u32,
    pub bytes: u32,
    /// Its blocks have been written before, so that writing them again changes no file system metadata.
    pub written: bool,
}

#[derive(Default)]
struct State {
    /// The slots that have a file.
    slots: BTreeSet<u32>,
    /// The best to take is at the back.
    spares: VecDeque<Spare>,
    /// Free files of the wrong length.
    to_resize: Vec<u32>,
    /// Why the last attempt to add a spare failed.
    refusal: Option<Error>,
    last_taken: Option<Duration>,
    /// No spare is made before this time.
    paused_until: Duration,
    /// When the last segment for new data was taken, and its length.
    last_growth: Option<(Duration, u32)>,
    /// How long the last two segments took to start. One slow start says nothing about the disk.
    starts: [Duration; 2],
    wants_large: bool,
    /// How many large segments a second takes at the latest pace.
    large_per_second: usize,
    waiters: Vec<Waker>,
    closing: bool,
}

pub(crate) struct Spares {
    pub directory: Arc<Directory>,
    /// Wakes the worker that calls [`Spares::step`].
    pub notifier: Notifier,
    state: Mutex<State>,
}

impl Spares {
    pub fn new(directory: Arc<Directory>, slots: BTreeSet<u32>) -> Self {
        let state = Mutex::new(State { slots, ..State::default() });
        Self { directory, notifier: Notifier::default(), state }
    }

    fn segment_bytes(&self) -> u32 {
        self.directory.config.segment_bytes
    }

    pub fn has_file(&self, slot: u32) -> bool {
        self.state.lock().slots.contains(&slot)
    }

    pub fn bytes(&self) -> u64 {
        self.state.lock().spares.iter().map(|spare| u64::from(spare.bytes)).sum()
    }

    pub fn limit(&self, class: Class) -> Option<usize> {
        let state = self.state.lock();
        state.refusal.as_ref().map(|_| state.spares.len().saturating_sub(class.floor()))
    }

    pub fn stop_large_segments(&self) {
        self.state.lock().wants_large = false;
        self.notifier.notify();
    }

    /// Whether a segment of this length is larger than is called for, and an ordinary one is to hand.
    pub fn is_too_large_now(&self, bytes: u32) -> bool {
        let state = self.state.lock();
        let ordinary = state.spares.iter().filter(|spare| spare.bytes == self.segment_bytes()).count();
        bytes > self.segment_bytes() && !state.wants_large && ordinary > Class::Release.floor()
    }

    /// Ready once there are `count` spares, or it is known that there cannot be.
    fn poll_spares(&self, state: &mut State, count: usize, waker: &Waker) -> Poll<Result<()>> {
        if state.spares.len() >= count {
            return Poll::Ready(Ok(()));
        }
        self.directory.health.check()?;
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
    pub fn poll_reserves(&self, waker: &Waker) -> Poll<Result<()>> {
        self.poll_spares(&mut self.state.lock(), Class::Growth.floor(), waker)
    }

    /// Takes a spare of at least `bytes`, and says whether its file had to be made longer.
    pub fn poll_take(&self, class: Class, bytes: usize, waker: &Waker) -> Poll<Result<(Spare, File, bool)>> {
        let mut state = self.state.lock();
        ready!(self.poll_spares(&mut state, class.floor() + 1, waker))?;
        let now = self.directory.runtime.elapsed();
        if let Some((then, filled)) = state.last_growth.filter(|_| class == Class::Growth) {
            let start_us = state.starts[0].min(state.starts[1]).as_micros();
            let most_us = (u128::from(filled) / LARGE_FROM_BYTES_PER_MICROSECOND).max(
                LARGE_FROM_START_SHARE * start_us * u128::from(filled) / u128::from(self.segment_bytes()),
            );
            let took_us = now.saturating_sub(then).as_micros().max(1);
            state.wants_large = took_us <= most_us << u32::from(state.wants_large);
            let bytes_per_second = u128::from(filled) * 1_000_000 / took_us;
            state.large_per_second =
                (bytes_per_second / u128::from(self.directory.config.large_segment_bytes)) as usize;
        }
        let large = state.wants_large && class == Class::Growth;
        let suits = |spare: &Spare| (spare.bytes > self.segment_bytes()) == large;
        let at = state.spares.iter().rposition(suits).unwrap_or(state.spares.len() - 1);
        let spare = state.spares[at];
        let file = self.directory.file(spare.slot)?;
        let bytes = bytes.next_multiple_of(self.directory.block_bytes).max(spare.bytes as usize) as u32;
        let grown = bytes > spare.bytes;
        if grown {
            file.allocate(bytes.into())?;
        }
        state.spares.remove(at);
        state.last_taken = Some(now);
        if class == Class::Growth {
            state.last_growth = Some((now, bytes));
        }
        self.notifier.notify();
        Poll::Ready(Ok((Spare { bytes, ..spare }, file, grown)))
    }

    pub fn note_start(&self, took: Duration) {
        let mut state = self.state.lock();
        state.starts = [state.starts[1], took];
    }

    pub fn put_back(&self, slot: u32, bytes: u32) {
        let mut state = self.state.lock();
        if bytes == self.segment_bytes()
            || state.wants_large && bytes == self.directory.config.large_segment_bytes
        {
            state.spares.push_back(Spare { slot, bytes, written: true });
        } else {
            state.to_resize.push(slot);
            state.refusal = None;
        }
        let waiters = std::mem::take(&mut state.waiters);
        drop(state);
        waiters.into_iter().for_each(Waker::wake);
        self.notifier.notify();
    }

    /// Makes a spare of each file that is not `live`, whatever its header says.
    pub fn adopt_free_files(&self, live: &BTreeSet<u32>) -> Result<()> {
        let mut free: Vec<_> = self.state.lock().slots.difference(live).copied().collect();
        // A killed process may have left its newest files unsynced.
        self.directory.health.guard(|| self.directory.disk.sync_dir(DIRECTORY))?;
        let later = free.split_off(free.len().min(IDLE_SPARES));
        self.state.lock().to_resize = later;
        free.into_iter().try_for_each(|slot| self.resize(slot))
    }

    pub fn release_spares(&self) -> Result<bool> {
        let mut state = self.state.lock();
        let surplus = state.spares.len().saturating_sub(Class::Growth.floor());
        let released: Vec<_> = state.spares.drain(..surplus).collect();
        drop(state);
        released.iter().try_for_each(|spare| self.remove(spare.slot))?;
        Ok(surplus > 0)
    }

    /// Deletes one spare, so that a write to a full copy-on-write file system can have its space. New data is
    /// refused until the reserves are whole again.
    pub fn give_up_one(&self) -> bool {
        let mut state = self.state.lock();
        let Some(spare) = state.spares.pop_front() else { return false };
        state.refusal = Some(Error::Full);
        state.paused_until = self.directory.runtime.elapsed() + LEAVE_ROOM_FOR;
        drop(state);
        self.notifier.notify();
        self.remove(spare.slot).is_ok()
            && self.directory.health.guard(|| self.directory.disk.sync_dir(DIRECTORY)).is_ok()
    }

    pub fn close(&self) {
        self.state.lock().closing = true;
        self.notifier.notify();
    }

    pub fn step(&self) -> Step {
        let step = self.try_step().unwrap_or_else(|error| {
            let mut state = self.state.lock();
            state.refusal = Some(error);
            if state.closing { Step::Done } else { Step::Sleep(RETRY_WHEN_FULL) }
        });
        let waiters = std::mem::take(&mut self.state.lock().waiters);
        waiters.into_iter().for_each(Waker::wake);
        step
    }

    fn try_step(&self) -> Result<Step> {
        let mut state = self.state.lock();
        if self.directory.health.cause().is_some() {
            return Ok(if state.closing { Step::Done } else { Step::Idle });
        }
        let since_taken = state.last_taken.map(|then| self.directory.runtime.elapsed().saturating_sub(then));
        let busy = !state.closing && since_taken.is_some_and(|since| since < BUSY_FOR);
        state.wants_large &= busy && state.refusal.is_none();
        let is_large = |spare: &Spare| spare.bytes > self.segment_bytes();
        let (spares, large) =
            (state.spares.len(), state.spares.iter().filter(|spare| is_large(spare)).count());
        // Removing files that will be wanted within the second would stall the disk twice over.
        let most_large = if state.wants_large { LARGE_SPARES.end.max(state.large_per_second) } else { 0 };
        let wanted_soon = large.min(most_large).saturating_sub(LARGE_SPARES.end);
        let (least, most) = match busy {
            true => (IDLE_SPARES + 1, IDLE_SPARES + self.directory.config.busy_spares.max(1) + wanted_soon),
            false => (IDLE_SPARES, IDLE_SPARES),
        };
        let surplus = state.spares.iter().position(is_large).filter(|_| large > most_large);
        if let Some(spare) = surplus.and_then(|at| state.spares.remove(at)) {
            // Cutting it down takes no new blocks, so the reserves are whole again even on a full disk.
            state.refusal = None;
            state.to_resize.push(spare.slot);
        } else if let Some(slot) = state.to_resize.pop() {
            drop(state);
            if spares < least { self.resize(slot)? } else { self.remove(slot)? }
        } else if spares
            > most - usize::from(state.wants_large && large < LARGE_SPARES.start && most > least + 1)
        {
            let at = state.spares.iter().position(|spare| !is_large(spare)).unwrap_or(0);
            let spare = state.spares.remove(at).expect("there are spares");
            drop(state);
            self.remove(spare.slot)?;
        } else if state.closing {
            return Ok(Step::Done);
        } else if self.directory.runtime.elapsed() < state.paused_until {
            return Err(Error::Full);
        } else if spares < least {
            drop(state);
            self.create((least - spares).max(CREATE_TOGETHER).min(most - spares), self.segment_bytes())?;
        } else if state.wants_large
            && large < LARGE_SPARES.start
            && spares < most
            && self.directory.config.large_segment_bytes > self.segment_bytes()
        {
            drop(state);
            self.create(1, self.directory.config.large_segment_bytes)?;
        } else {
            state.refusal = None;
            return Ok(if busy { Step::Sleep(BUSY_FOR) } else { Step::Idle });
        }
        Ok(Step::Again)
    }

    /// Turns a free file of any length, such as one that a crash left half made, into a spare.
    fn resize(&self, slot: u32) -> Result<()> {
        let file = self.directory.file(slot).inspect_err(|_| self.state.lock().to_resize.push(slot))?;
        let bytes = self.segment_bytes().into();
        let resized = if file.len() > bytes { file.truncate(bytes) } else { file.allocate(bytes) };
        if resized.is_err() {
            return self.remove(slot);
        }
        self.directory.health.guard(|| file.sync())?;
        self.state.lock().spares.push_front(Spare { slot, bytes: self.segment_bytes(), written: false });
        Ok(())
    }

    fn create(&self, count: usize, bytes: u32) -> Result<()> {
        let mut made = Vec::new();
        let outcome = (0..count).try_for_each(|_| {
            let last = self.state.lock().slots.last().copied();
            let slot = last.map_or(0, |last| last + 1);
            let file = self.directory.create(slot)?;
            self.state.lock().slots.insert(slot);
            if let Err(error) = file.allocate(bytes.into()) {
                self.remove(slot)?;
                return Err(error.into());
            }
            made.push((slot, file));
            Ok(())
        });
        if made.is_empty() {
            return outcome;
        }
        made.iter().try_for_each(|(_, file)| self.directory.health.guard(|| file.sync()))?;
        self.directory.health.guard(|| self.directory.disk.sync_dir(DIRECTORY))?;
        let mut state = self.state.lock();
        state.refusal = None;
        made.into_iter().for_each(|(slot, _)| state.spares.push_front(Spare { slot, bytes, written: false }));
        Ok(())
    }

    fn remove(&self, slot: u32) -> Result<()> {
        self.directory.remove(slot)?;
        self.state.lock().slots.remove(&slot);
        Ok(())
    }
}
