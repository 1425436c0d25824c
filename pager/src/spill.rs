//! Holds records that need not survive a restart: in memory while they fit, then in files that are
//! never synced. Records go into units of one slab, and a unit that is written out is one file.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use stowlog_disk::sync::Mutex;
use stowlog_disk::{Buffer, Disk, SlabPool};

use crate::{Loan, Source, Span};

/// The directory, below the disk's root, that holds the spill files.
pub const SPILL_DIRECTORY: &str = "spill";
/// Starts each file, and ends in the format version.
const MAGIC: &[u8; 12] = b"stowspil\x01\0\0\0";

struct Unit {
    bytes: Bytes,
    used: usize,
}

/// Removes its file when the last reader lets go.
struct SpillFile {
    disk: Disk,
    name: String,
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        // One that cannot be removed now is removed at the next start.
        self.disk.remove(&self.name).ok();
    }
}

struct State {
    /// The number of the unit in `filling`. Those below it take no more records.
    current: u64,
    filling: Buffer,
    used: usize,
    full: BTreeMap<u64, Unit>,
    full_bytes: usize,
    files: BTreeMap<u64, (Source, u32)>,
    loan: Option<Loan>,
}

/// The spill area of a store.
pub struct Spill {
    disk: Disk,
    slabs: SlabPool,
    capacity_bytes: usize,
    state: Mutex<State>,
}

impl Spill {
    /// The number of the first unit. They count up from here, clear of any journal's segment numbers.
    pub const FIRST_UNIT: u64 = 1 << 62;

    /// An empty spill area. It touches no file until it has to, and ends `loan` before it takes any memory.
    pub fn new(disk: &Disk, capacity_bytes: usize, slab_bytes: usize, loan: Loan) -> Self {
        let (full, files) = Default::default();
        let state = State {
            current: Self::FIRST_UNIT,
            filling: Buffer::default(),
            used: 0,
            full,
            full_bytes: 0,
            files,
            loan: Some(loan),
        };
        Self {
            disk: disk.clone(),
            slabs: SlabPool::new(slab_bytes, capacity_bytes.div_ceil(slab_bytes)),
            capacity_bytes,
            state: Mutex::new(state),
        }
    }

    /// Removes the files of an earlier run.
    pub fn clear_directory(&self) -> io::Result<()> {
        self.disk.create_dir(SPILL_DIRECTORY)?;
        let entries = self.disk.list(SPILL_DIRECTORY)?;
        let mut ours = entries.iter().filter(|entry| entry.ends_with(".spill"));
        ours.try_for_each(|entry| self.disk.remove(&format!("{SPILL_DIRECTORY}/{entry}")))
    }

    /// The name of a unit's file.
    pub fn file_name(unit: u64) -> String {
        format!("{SPILL_DIRECTORY}/{:08}.spill", unit - Self::FIRST_UNIT)
    }

    /// Adds a record of `bytes` bytes, which `fill` writes. Returns where it is, and whether it has
    /// started a unit, after which it may be time for another to leave.
    pub fn append(&self, bytes: usize, fill: impl FnOnce(&mut [u8])) -> (Span, bool) {
        let mut state = self.state.lock();
        if state.used + bytes > state.filling.len() {
            state.loan = None;
            state.close_unit();
            let needed = (MAGIC.len() + bytes).next_multiple_of(stowlog_disk::BLOCK_BYTES);
            state.filling =
                if needed > self.slabs.slab_bytes() / 2 { Buffer::zeroed(needed) } else { self.slabs.take() };
            state.filling[..MAGIC.len()].copy_from_slice(MAGIC);
            state.used = MAGIC.len();
        }
        let start = state.used;
        state.used += bytes;
        fill(&mut state.filling[start..start + bytes]);
        (Span { file: state.current, range: start as u32..state.used as u32 }, start == MAGIC.len())
    }

    /// Units from this number on may still take records.
    pub fn current_unit(&self) -> u64 {
        self.state.lock().current
    }

    /// Whether new records should wait until a unit has been written out.
    pub fn is_crowded(&self) -> bool {
        self.state.lock().full_bytes >= self.capacity_bytes
    }

    /// The number and the records of the oldest unit in memory, if it is time for it to leave.
    pub fn next_to_leave(&self) -> Option<(u64, Bytes)> {
        let state = self.state.lock();
        let (number, unit) =
            state.full.first_key_value().filter(|_| state.full_bytes > self.capacity_bytes / 2)?;
        Some((*number, unit.bytes.slice(MAGIC.len()..unit.used)))
    }

    /// Moves a unit from memory to its file. After a failure it is still in memory.
    pub fn write_out(&self, number: u64) -> io::Result<()> {
        let block_bytes = stowlog_disk::BLOCK_BYTES;
        let in_use = |unit: &Unit| unit.bytes.slice(..unit.used.next_multiple_of(block_bytes));
        let Some(bytes) = self.state.lock().full.get(&number).map(in_use) else { return Ok(()) };
        let owner = SpillFile { disk: self.disk.clone(), name: Self::file_name(number) };
        let file = self.disk.create(&owner.name)?;
        file.allocate(bytes.len() as u64)?;
        file.write_at(&bytes, 0, false)?;
        let source: Source = Arc::new(move || {
            let owner = &owner;
            owner.disk.open_file(&owner.name)
        });
        let mut state = self.state.lock();
        if state.forget(number) {
            state.files.insert(number, (source, bytes.len() as u32));
        }
        Ok(())
    }

    /// The bytes of `span`, if its unit is in memory.
    pub fn get(&self, span: &Span) -> Option<Bytes> {
        let (state, range) = (self.state.lock(), span.range.start as usize..span.range.end as usize);
        match span.file == state.current {
            true => Some(Bytes::copy_from_slice(&state.filling[range])),
            false => state.full.get(&span.file).map(|unit| unit.bytes.slice(range)),
        }
    }

    /// Whether a unit is in memory.
    pub fn holds(&self, unit: u64) -> bool {
        let state = self.state.lock();
        unit == state.current || state.full.contains_key(&unit)
    }

    /// The file of a unit that has been written out.
    pub fn source(&self, unit: u64) -> Option<Source> {
        self.state.lock().files.get(&unit).map(|(source, _)| source.clone())
    }

    /// The numbers and lengths of the files.
    pub fn files(&self) -> Vec<(u64, u32)> {
        self.state.lock().files.iter().map(|(number, (_, bytes))| (*number, *bytes)).collect()
    }

    /// Drops a unit that holds nothing of use, wherever it is.
    pub fn discard(&self, unit: u64) {
        let mut state = self.state.lock();
        state.forget(unit);
        let file = state.files.remove(&unit);
        drop(state);
        drop(file);
    }
}

impl State {
    fn close_unit(&mut self) {
        if !self.filling.is_empty() {
            let bytes = std::mem::take(&mut self.filling).freeze();
            self.full_bytes += bytes.len();
            self.full.insert(self.current, Unit { bytes, used: self.used });
            self.current += 1;
        }
    }

    fn forget(&mut self, number: u64) -> bool {
        self.full.remove(&number).inspect(|unit| self.full_bytes -= unit.bytes.len()).is_some()
    }
}
