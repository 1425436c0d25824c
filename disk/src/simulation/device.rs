//! The simulated disk as a whole: its files, its faults and its power.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;

use super::content::{ChangeId, Content, Cover};
use super::names::{FileId, Names, Node};
use crate::BLOCK_BYTES;

/// The probability, from 0 to 1, of each fault on each operation. The default is no faults.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// A read fails with EIO.
    pub read_error: f64,
    /// A write fails with EIO, though some of it may land.
    pub write_error: f64,
    /// A sync or a synced write fails with EIO. Unsynced data may be lost, though a later sync succeeds.
    pub sync_error: f64,
    /// A read or write transfers only some of its blocks, and the rest takes another operation.
    pub short_transfer: f64,
    /// A write reports success, but lands somewhere else in its file.
    pub misdirected_write: f64,
    /// Opening a file or listing a directory fails for lack of a file descriptor.
    pub descriptor_shortage: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outage {
    Kill,
    PowerCut,
}

#[derive(Clone, Copy)]
pub(super) struct Write {
    pub id: ChangeId,
    pub file: FileId,
    pub offset: u64,
    pub sync: bool,
}

#[derive(Clone, Default)]
pub(super) struct Device {
    pub rng: Rng,
    pub faults: Faults,
    pub capacity: u64,
    pub names: Names,
    pub operations: u64,
    /// The number of the operation during which the outage comes.
    pub planned: Option<(u64, Outage)>,
    pub outage: Option<Outage>,
    /// Counts the restarts. A handle works only in the boot that made it.
    pub boot: u64,
    /// The volume that holds the lock.
    pub holder: Option<u64>,
    /// The ring writes whose completions have not been seen, each with the bytes that have yet to land.
    pub in_flight: BTreeMap<ChangeId, (Write, Bytes)>,
    /// False for a plain disk in memory, on which every change is durable at once.
    crashable: bool,
    files: BTreeMap<FileId, Arc<Content>>,
    /// The file of each open handle, by the handle's id.
    handles: BTreeMap<u64, FileId>,
    last_id: u64,
}

impl Device {
    pub fn new(rng: Rng, crashable: bool) -> Self {
        Self { rng, crashable, capacity: u64::MAX, ..Self::default() }
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn alive(&self, boot: u64) -> io::Result<()> {
        if boot == self.boot && self.outage.is_none() { Ok(()) } else { Err(io_error()) }
    }

    /// Counts and runs one operation. The one that meets the outage fails, whether or not it took effect.
    pub fn operate<T>(&mut self, boot: u64, run: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<T> {
        self.alive(boot)?;
        self.operations += 1;
        let Some((_, outage)) = self.planned.filter(|&(at, _)| at <= self.operations) else {
            return run(self);
        };
        if self.rng.u8(..4) > 0 {
            let _ = run(self);
        }
        self.fail(outage);
        Err(io_error())
    }

    pub fn fail(&mut self, outage: Outage) {
        self.outage = self.outage.max(Some(outage));
        self.planned = None;
        self.end_process();
    }

    /// Lands some of each write in flight, unsynced, and lets go of what the process held.
    pub fn end_process(&mut self) {
        let mut writes: Vec<_> = std::mem::take(&mut self.in_flight).into_values().collect();
        self.rng.shuffle(&mut writes);
        writes.into_iter().for_each(|(write, data)| self.land_partly(write, &data));
        self.holder = None;
        self.handles.clear();
    }

    pub fn restart(&mut self) {
        self.fail(Outage::Kill);
        if self.outage.take() == Some(Outage::PowerCut) {
            self.names.cut_power(&mut self.rng);
            for content in self.files.values_mut().filter(|content| !content.is_durable()) {
                Arc::make_mut(content).cut_power(&mut self.rng);
            }
        }
        self.boot += 1;
        self.free_unreachable();
    }

    pub fn len(&self, file: FileId) -> u64 {
        self.files[&file].len()
    }

    pub fn content_mut(&mut self, file: FileId) -> &mut Content {
        Arc::make_mut(self.files.entry(file).or_default())
    }

    pub fn total_bytes(&self) -> u64 {
        self.names.files().map(|file| self.len(file)).sum()
    }

    pub fn free_bytes(&self) -> u64 {
        self.capacity.saturating_sub(self.total_bytes())
    }

    pub fn take_descriptor(&mut self) -> io::Result<()> {
        let is_short = self.chance(self.faults.descriptor_shortage);
        if is_short {
            Err(io::Error::new(io::ErrorKind::ResourceBusy, "Too many open files"))
        } else {
            Ok(())
        }
    }

    /// Returns the new handle's id, and its file.
    pub fn open(&mut self, name: &str, create: bool) -> io::Result<(u64, FileId)> {
        self.take_descriptor()?;
        let id = self.next_id();
        if create && self.names.get(name).is_none() {
            self.change_names(&[(name, Some(Node::File(id)))])?;
            self.files.insert(id, Arc::default());
        }
        let file = self.names.file(name)?;
        if create && self.len(file) > 0 {
            self.set_len(file, 0)?;
        }
        self.handles.insert(id, file);
        Ok((id, file))
    }

    pub fn close(&mut self, handle: u64) {
        if self.handles.remove(&handle).is_some_and(|file| self.names.reachable().all(|id| id != file)) {
            self.free_unreachable();
        }
    }

    pub fn change_names(&mut self, entries: &[(&str, Option<Node>)]) -> io::Result<()> {
        self.names.change(entries)?;
        if !self.crashable {
            self.names.sync_all();
            self.free_unreachable();
        }
        Ok(())
    }

    pub fn sync_dir(&mut self, dir: &str) -> io::Result<()> {
        self.maybe_fail(self.faults.sync_error)?;
        self.names.sync(dir)?;
        self.free_unreachable();
        Ok(())
    }

    pub fn set_len(&mut self, file: FileId, len: u64) -> io::Result<()> {
        if len.saturating_sub(self.len(file)) > self.free_bytes() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let id = Some(self.next_id()).filter(|_| self.crashable);
        self.content_mut(file).set_len(len, id);
        Ok(())
    }

    pub fn read(&mut self, file: FileId, into: &mut [u8], offset: u64) -> io::Result<usize> {
        self.maybe_fail(self.faults.read_error)?;
        let bytes = self.maybe_short(into.len());
        if !self.files[&file].is_readable(offset, bytes) {
            return Err(io_error());
        }
        Ok(self.files[&file].read(&mut into[..bytes], offset))
    }

    /// One attempt at a write, as one operation. Some of a write that fails may still land.
    pub fn write(&mut self, boot: u64, write: Write, from: &[u8]) -> io::Result<usize> {
        let Write { id, file, mut offset, sync } = write;
        let Faults { write_error, sync_error, misdirected_write, .. } = self.faults;
        let interrupted = self.planned.is_some_and(|(at, _)| at <= self.operations + 1);
        self.operate(boot, |device| {
            if interrupted || device.chance(write_error) || (sync && device.chance(sync_error)) {
                device.land_partly(write, from);
                return Err(io_error());
            }
            let bytes = device.maybe_short(from.len());
            if device.chance(misdirected_write) {
                offset = device.some_blocks(0, device.len(file).saturating_sub(bytes as u64) as usize) as u64;
            }
            let id = (device.crashable && !sync).then_some(id);
            Ok(device.content_mut(file).write(&from[..bytes], offset, id))
        })
    }

    fn land_partly(&mut self, write: Write, data: &[u8]) {
        let bytes = if self.rng.bool() { data.len() } else { self.some_blocks(0, data.len()) };
        self.content_mut(write.file).write(&data[..bytes], write.offset, Some(write.id));
    }

    /// What a sync issued now would cover.
    pub fn cover(&self) -> Cover {
        Cover { before: self.last_id + 1, except: self.in_flight.keys().copied().collect() }
    }

    pub fn sync(&mut self, file: FileId, cover: &Cover) -> io::Result<()> {
        if let Err(error) = self.maybe_fail(self.faults.sync_error) {
            let mut rng = self.rng.fork();
            self.content_mut(file).lose_writes(&mut rng);
            return Err(error);
        }
        if !self.files[&file].is_durable() {
            self.content_mut(file).sync(cover);
        }
        Ok(())
    }

    fn free_unreachable(&mut self) {
        let live: BTreeSet<_> = self.names.reachable().chain(self.handles.values().copied()).collect();
        self.files.retain(|file, _| live.contains(file));
    }

    fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.rng.f64() < probability
    }

    fn maybe_fail(&mut self, probability: f64) -> io::Result<()> {
        if self.chance(probability) { Err(io_error()) } else { Ok(()) }
    }

    fn maybe_short(&mut self, bytes: usize) -> usize {
        if self.chance(self.faults.short_transfer) { self.some_blocks(1, bytes) } else { bytes }
    }

    /// The length of a seeded number of blocks, from `least` of them up to `max_bytes`.
    fn some_blocks(&mut self, least: usize, max_bytes: usize) -> usize {
        self.rng.usize(least..=max_bytes / BLOCK_BYTES) * BLOCK_BYTES
    }
}

fn io_error() -> io::Error {
    io::Error::other("Input/output error")
}
