//! The background work that keeps a few spare segments ready, and gives the rest back.

use std::collections::BTreeSet;
use std::task::Waker;
use std::time::Duration;

use stowlog_disk::Step;

use super::{Class, Pool, Spare};
use crate::segment::file_name;
use crate::{DIRECTORY, Result};

/// The journal counts as busy for this long after it has taken a segment.
const BUSY_FOR: Duration = Duration::from_secs(2);
const RETRY_WHEN_FULL: Duration = Duration::from_millis(200);
/// Files made together share one commit of the file system's own journal.
const CREATE_TOGETHER: usize = 4;
/// The large spares that are kept ready in a rush, and the most that are kept unless a second takes more.
const RUSH_SPARES: std::ops::Range<usize> = 2..6;
const IDLE_SPARES: usize = Class::Growth.floor() + 1;

impl Pool {
    /// Makes a spare of each file that recovery did not claim, whatever its header says.
    pub(crate) fn adopt_free_files(&self) -> Result<()> {
        let state = self.state.lock();
        let live: BTreeSet<_> = state.live.values().map(|segment| segment.id().slot).collect();
        let mut free: Vec<_> = state.slots.difference(&live).copied().collect();
        drop(state);
        // A killed process may have left its newest files unsynced.
        self.health.guard(|| self.disk.sync_dir(DIRECTORY))?;
        let later = free.split_off(free.len().min(IDLE_SPARES));
        self.state.lock().misfits = later;
        free.into_iter().try_for_each(|slot| self.refit(slot))
    }

    /// Gives back to the file system every spare beyond the reserves. Returns whether there was one.
    pub fn release_spares(&self) -> Result<bool> {
        let mut state = self.state.lock();
        let surplus = state.spares.len().saturating_sub(Class::Growth.floor());
        let shed: Vec<_> = state.spares.drain(..surplus).collect();
        drop(state);
        shed.iter().try_for_each(|spare| self.remove(spare.slot))?;
        Ok(surplus > 0)
    }

    pub(crate) fn close(&self) {
        self.state.lock().closing = true;
        self.notifier.notify();
    }

    /// Unlocks the directory, once: by a second time someone else may hold it through the same disk.
    pub(crate) fn release_directory(&self) {
        if !std::mem::replace(&mut self.state.lock().released, true) {
            self.files.lock().clear();
            self.disk.unlock();
        }
    }

    pub(crate) fn step(&self) -> Step {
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
        if self.health.cause().is_some() {
            return Ok(if state.closing { Step::Done } else { Step::Idle });
        }
        let since_taken = state.last_taken.map(|then| self.runtime.elapsed().saturating_sub(then));
        let busy = !state.closing && since_taken.is_some_and(|since| since < BUSY_FOR);
        state.rush &= busy && state.refusal.is_none();
        let is_large = |spare: &Spare| spare.bytes > self.segment_bytes();
        let (spares, large) =
            (state.spares.len(), state.spares.iter().filter(|spare| is_large(spare)).count());
        // Removing files that a rush will want within the second would stall the disk twice over.
        let most_large = if state.rush { RUSH_SPARES.end.max(state.large_per_second) } else { 0 };
        let wanted_soon = large.min(most_large).saturating_sub(RUSH_SPARES.end);
        let (least, most) = match busy {
            true => (IDLE_SPARES + 1, IDLE_SPARES + self.config.busy_spares.max(1) + wanted_soon),
            false => (IDLE_SPARES, IDLE_SPARES),
        };
        let surplus = state.spares.iter().position(is_large).filter(|_| large > most_large);
        if let Some(spare) = surplus.and_then(|at| state.spares.remove(at)) {
            // Cutting it down takes no new blocks, so the reserves are whole again even on a full disk.
            state.refusal = None;
            state.misfits.push(spare.slot);
        } else if let Some(slot) = state.misfits.pop() {
            drop(state);
            if spares < least { self.refit(slot)? } else { self.remove(slot)? }
        } else if spares > most - usize::from(state.rush && large < RUSH_SPARES.start && most > least + 1) {
            let at = state.spares.iter().position(|spare| !is_large(spare)).unwrap_or(0);
            let spare = state.spares.remove(at).expect("there are spares");
            drop(state);
            self.remove(spare.slot)?;
        } else if state.closing {
            return Ok(Step::Done);
        } else if spares < least {
            drop(state);
            self.create((least - spares).max(CREATE_TOGETHER).min(most - spares), self.segment_bytes())?;
        } else if state.rush
            && large < RUSH_SPARES.start
            && spares < most
            && self.config.large_segment_bytes > self.segment_bytes()
        {
            drop(state);
            self.create(1, self.config.large_segment_bytes)?;
        } else {
            state.refusal = None;
            return Ok(if busy { Step::Sleep(BUSY_FOR) } else { Step::Idle });
        }
        Ok(Step::Again)
    }

    /// Turns a free file of any length, such as one that a crash left half made, into a spare.
    fn refit(&self, slot: u32) -> Result<()> {
        let file = self.file(slot).inspect_err(|_| self.state.lock().misfits.push(slot))?;
        let bytes = self.segment_bytes().into();
        let resized = if file.len() > bytes { file.truncate(bytes) } else { file.allocate(bytes) };
        if resized.is_err() {
            return self.remove(slot);
        }
        self.health.guard(|| file.sync())?;
        self.state.lock().spares.push_front(Spare { slot, bytes: self.segment_bytes(), written: false });
        Ok(())
    }

    fn create(&self, count: usize, bytes: u32) -> Result<()> {
        let mut made = Vec::new();
        let outcome = (0..count).try_for_each(|_| {
            let last = self.state.lock().slots.last().copied();
            let slot = last.map_or(0, |last| last + 1);
            let file = self.disk.create(&file_name(slot))?;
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
        made.iter().try_for_each(|(_, file)| self.health.guard(|| file.sync()))?;
        self.health.guard(|| self.disk.sync_dir(DIRECTORY))?;
        let mut state = self.state.lock();
        state.refusal = None;
        made.into_iter().for_each(|(slot, _)| state.spares.push_front(Spare { slot, bytes, written: false }));
        Ok(())
    }

    fn remove(&self, slot: u32) -> Result<()> {
        self.files.lock().retain(|(open, _)| *open != slot);
        self.disk.remove(&file_name(slot))?;
        self.state.lock().slots.remove(&slot);
        Ok(())
    }
}
