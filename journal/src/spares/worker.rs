//! The background work that makes, resizes and deletes spares, so that a writer finds one ready.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use stowlog_disk::Step;

use super::{Class, Spare, Spares, State, Usage};
use crate::names::{DIRECTORY, file_name};
use crate::{Error, Result};

const RETRY_WHEN_FULL: Duration = Duration::from_millis(200);
const RETRY_GROWING_AFTER: Duration = Duration::from_secs(1);
/// Files made together share one commit of the file system's own journal.
const CREATE_TOGETHER: usize = 4;
/// The large spares that are kept ready, and the most that are kept unless a second takes more.
const LARGE_SPARES: std::ops::Range<usize> = 2..6;
const IDLE_SPARES: usize = Class::Growth.floor(0) + 1;

enum Task {
    Resize(Spare, u32),

    Remove(Spare),
    Create { count: usize, bytes: u32 },
    Rest(Step),
}

impl Spares {
    /// Makes a spare of each file that is not `live`, whatever its header says. The reserves keep the length that
    /// they had, because the checkpoint after replay may need it.
    pub fn adopt_free_files(&self, live: &BTreeSet<u32>) -> Result<()> {
        let slots: Vec<_> = self.state.lock().slots.difference(live).copied().collect();
        let measure = |slot| {
            let bytes = self.directory.disk.file_len(&file_name(slot))?.try_into().unwrap_or(u32::MAX);
            Ok(Spare { slot, bytes, written_bytes: 0 })
        };
        let mut free = slots.into_iter().map(measure).collect::<Result<Vec<_>>>()?;
        // A killed process may have left its newest files unsynced.
        self.directory.health.guard(|| self.directory.disk.sync_dir(DIRECTORY))?;
        let mut state = self.state.lock();
        // Ordinary files come before large ones, which are slow to cut down.
        free.sort_by_key(|spare| (Reverse(state.sizing.ordinary(spare.bytes.into())), spare.bytes));
        state.to_resize = free.split_off(free.len().min(IDLE_SPARES + state.extra));
        let reserves =
            free.iter().take(Class::Growth.floor(0)).filter(|spare| spare.bytes >= self.segment_bytes());
        let bytes = state.sizing.ordinary(reserves.map(|spare| spare.bytes).min().unwrap_or(0).into());
        state.sizing.target_bytes = bytes;
        self.segment_bytes.store(bytes, Relaxed);
        drop(state);
        free.into_iter().try_for_each(|spare| self.resize(spare, bytes))
    }

    pub fn step(&self, usage: Usage) -> Step {
        let published = self.segment_bytes();
        let task = self.next_task(&mut self.state.lock(), usage);
        let is_resting = matches!(task, Ok(Task::Rest(_)));
        let outcome = task.and_then(|task| self.run(task));
        let mut state = self.state.lock();
        let step = outcome.unwrap_or_else(|error| {
            state.refusal = Some(error);
            if state.closing { Step::Done } else { Step::Sleep(RETRY_WHEN_FULL) }
        });
        let is_idle = is_resting && self.directory.runtime.elapsed() >= state.busy_until;
        let watcher = state.watcher.take_if(|_| is_idle || self.segment_bytes() != published);
        let waiters = std::mem::take(&mut state.waiters);
        drop(state);
        waiters.into_iter().chain(watcher).for_each(Waker::wake);
        step
    }

    fn run(&self, task: Task) -> Result<Step> {
        match task {
            Task::Resize(spare, bytes) => self.resize(spare, bytes)?,

            Task::Remove(spare) => self.remove(spare.slot)?,
            Task::Create { count, bytes } => match self.create(count, bytes) {
                Err(_) if bytes > self.segment_bytes() => self.postpone_growing(),
                outcome => outcome?,
            },
            Task::Rest(step) => return Ok(step),
        }
        Ok(Step::Again)
    }

    fn next_task(&self, state: &mut State, usage: Usage) -> Result<Task> {
        let (now, config) = (self.directory.runtime.elapsed(), &self.directory.config);
        if self.directory.health.cause().is_some() {
            return Ok(Task::Rest(if state.closing { Step::Done } else { Step::Idle }));
        }
        let busy_for = state.busy_until.checked_sub(now).filter(|time| !state.closing && !time.is_zero());
        let shrink_in = self.choose_length(state, usage, now);
        let idle = IDLE_SPARES + state.extra;
        let State { spares, to_resize, sizing, refusal, grow_at, .. } = state;
        sizing.wants_large &= busy_for.is_some() && refusal.is_none() && now >= *grow_at;
        let (count, may_grow) = (spares.len(), now >= *grow_at);
        let bytes = if may_grow { sizing.target_bytes } else { self.segment_bytes() };
        let large = spares.iter().filter(|spare| sizing.is_large(spare.bytes)).count();
        // Removing files that will be wanted within the second would stall the disk twice over.
        let most_large = if sizing.wants_large { LARGE_SPARES.end.max(sizing.large_per_second) } else { 0 };
        let wanted_soon = large.min(most_large).saturating_sub(LARGE_SPARES.end);
        let (least, most) = match busy_for {
            Some(_) => (idle + 1, idle + config.busy_spares.max(1) + wanted_soon),
            None => (idle, idle),
        };
        let lacks_large = sizing.wants_large && large < LARGE_SPARES.start;
        let mut take =
            |wanted: &dyn Fn(&Spare) -> bool| spares.iter().position(wanted).and_then(|at| spares.remove(at));

        let is_too_long = |spare: &Spare| {
            if sizing.is_large(spare.bytes) { large > most_large } else { spare.bytes > sizing.target_bytes }
        };
        Ok(if let Some(spare) = to_resize.pop() {
            if count < least { Task::Resize(spare, sizing.target_bytes) } else { Task::Remove(spare) }
        } else if let Some(spare) = take(&is_too_long) {
            // Cutting it down takes no new blocks, so the reserves are whole again even on a full disk.
            *refusal = None;
            if count <= least { Task::Resize(spare, sizing.target_bytes) } else { Task::Remove(spare) }
        } else if count > most - usize::from(lacks_large && most > least + 1) {
            Task::Remove(
                take(&|spare| !sizing.is_large(spare.bytes))
                    .or_else(|| take(&|_| true))
                    .expect("there are spares"),
            )
        } else if state.closing {
            Task::Rest(Step::Done)
        } else if now < state.paused_until {
            return Err(Error::Full);
        } else if count < least {
            Task::Create { count: (least - count).max(CREATE_TOGETHER).min(most - count), bytes }
        } else if lacks_large && count < most {
            Task::Create { count: 1, bytes: config.large_segment_bytes }
        } else if let Some(spare) = take(&|spare| spare.bytes < bytes) {
            Task::Resize(spare, bytes)
        } else {
            *refusal = None;
            Task::Rest(busy_for.or(shrink_in).map_or(Step::Idle, Step::Sleep))
        })
    }

    /// Sets the length that spares should have, and publishes it once they do. Returns when it may next shrink.
    fn choose_length(&self, state: &mut State, usage: Usage, now: Duration) -> Option<Duration> {
        let published = self.segment_bytes();
        let shrink_in = state.sizing.note_usage(usage, now);
        let reached = state.spares.iter().map(|spare| spare.bytes).fold(state.sizing.target_bytes, u32::min);
        if reached < published || state.spares.len() >= Class::Growth.floor(0) {
            self.segment_bytes.store(reached, Relaxed);
            state.has_shrunk |= reached < published;
        }
        shrink_in
    }

    /// Notes that there was no room for a longer spare, so that those of the present length must do.
    fn postpone_growing(&self) {
        self.state.lock().grow_at = self.directory.runtime.elapsed() + RETRY_GROWING_AFTER;
    }

    /// Turns a free file of any length, such as one that a crash left half made, into a spare of `bytes`.
    ///
    /// Without room for that, it stays as long as it is. Removing it instead would cost a full disk one of its
    /// reserves each time that a segment from when the journal was smaller is replaced.
    fn resize(&self, spare: Spare, bytes: u32) -> Result<()> {
        let file =
            self.directory.file(spare.slot).inspect_err(|_| self.state.lock().to_resize.push(spare))?;
        let set_len = |bytes: u32| {
            let cut = if file.len() > bytes.into() { file.truncate(bytes.into()) } else { Ok(()) };
            cut.and_then(|()| file.allocate(bytes.into())).map(|()| bytes)
        };
        let resized = set_len(bytes).or_else(|_| {
            self.postpone_growing();
            let present = self.state.lock().sizing.ordinary(file.len());
            set_len(present)
        });
        let Ok(bytes) = resized else { return self.remove(spare.slot) };
        self.directory.health.guard(|| file.sync())?;
        self.state.lock().spares.push_front(Spare {
            bytes,
            written_bytes: spare.written_bytes.min(bytes),
            ..spare
        });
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
        made.into_iter()
            .for_each(|(slot, _)| state.spares.push_front(Spare { slot, bytes, written_bytes: 0 }));
        Ok(())
    }
}
