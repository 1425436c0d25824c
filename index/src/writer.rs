//! Every change to the file: its length, its pages and its roots.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use stowlog_disk::{Buffer, Disk, Request, Ring, SlabPool};

use crate::file::{MAX_PAGES_READ_TOGETHER, PageFile};
use crate::root::Root;
use crate::{Error, Result};

/// Adjacent pages are gathered into writes of up to this size.
const MAX_WRITE_BYTES: usize = 256 * 1024;
const MAX_IN_FLIGHT_BYTES: u64 = 1024 * 1024;
/// The file grows by an eighth more than it must, within these bounds, so that it seldom has to.
const MIN_SLACK_PAGES: u32 = 16;
const MAX_SLACK_PAGES: u32 = 4096;

pub struct Writer {
    disk: Disk,
    file: Arc<PageFile>,
    /// The directory to sync before the first change, and `None` after it.
    unsynced_directory: Option<String>,
    /// The side with a root newer than the one opened, which must go before its pages are reused.
    stale_side: Option<u8>,
    failed: bool,
    /// Made for the first write, so that a tree that is only read has none.
    ring: Option<Ring>,
    in_flight_bytes: u64,
    /// Writes are cut from slabs that are reused, since fresh memory costs more than the copy into it.
    slabs: SlabPool,
    slab: Buffer,
    /// Adjacent pages not yet submitted, from `run_start` on.
    run: Vec<Bytes>,
    run_start: u32,
}

impl Writer {
    pub fn new(disk: &Disk, name: &str, file: Arc<PageFile>, stale_side: Option<u8>) -> Self {
        let directory = name.rsplit_once('/').map_or("", |(directory, _)| directory);

        Self {
            disk: disk.clone(),
            file,
            unsynced_directory: Some(directory.to_owned()),
            stale_side,
            failed: false,
            ring: None,
            in_flight_bytes: 0,
            slabs: SlabPool::new(MAX_WRITE_BYTES, MAX_IN_FLIGHT_BYTES as usize / MAX_WRITE_BYTES + 1),
            slab: Buffer::default(),
            run: Vec::new(),
            run_start: 0,
        }
    }

    /// Notes a failed write or sync, after which nothing is known of the file (invariant 5).
    fn check<T>(&mut self, result: io::Result<T>) -> Result<T> {
        self.failed |= result.is_err();
        Ok(result?)
    }

    /// Makes the opened root durable, and the newest, before anything else is overwritten (invariant 4).
    fn prepare(&mut self) -> Result<()> {
        if self.failed {
            let path = self.file.file.path().display();
            return Err(io::Error::other(format!("an earlier write to {path} failed; open it again")).into());
        }
        let Some(directory) = self.unsynced_directory.take() else { return Ok(()) };
        let file = &self.file.file;
        let result =
            (self.stale_side.map_or(Ok(()), |side| Root::blank(self.file.page_bytes).write(file, side)))
                .and_then(|()| file.sync())
                .and_then(|()| self.disk.sync_dir(&directory));
        self.check(result)
    }

    /// Makes the file at least this many pages long.
    pub fn grow(&self, pages: u32) -> Result<()> {
        if pages <= self.file.pages() {
            return Ok(());
        }
        match allocate(&self.file, with_slack(pages)) {
            Err(Error::Full) => allocate(&self.file, pages),
            result => result,
        }
    }

    /// As [`Self::grow`], and a crash does not take the room back.
    pub fn reserve(&mut self, pages: u32) -> Result<()> {
        self.prepare()?;
        if pages > self.file.pages() {
            self.grow(pages)?;
            self.check(self.file.file.sync())?;
        }
        Ok(())
    }

    /// Cuts the file to this many pages, unless growing would only put the rest back.
    pub fn truncate(&mut self, pages: u32) -> Result<()> {
        if self.file.pages() > with_slack(pages) {
            self.prepare()?;
            self.file.file.truncate(self.file.offset(pages))?;
        }
        Ok(())
    }

    /// Runs `writes`, which calls [`Self::write`], and leaves nothing in flight even if it fails.
    pub fn batch<T>(&mut self, writes: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.prepare()?;
        let mut result = writes(self).and_then(|value| self.submit().map(|()| value));
        self.run.clear();
        while self.in_flight_bytes > 0 {
            if let Err(error) = self.reap() {
                result = Err(error);
            }
        }
        result
    }

    pub fn write(&mut self, page: u32, bytes: Bytes) -> Result<()> {
        self.grow(page + 1)?;
        if page != self.run_start + self.run.len() as u32 || self.run.len() * bytes.len() >= MAX_WRITE_BYTES {
            self.submit()?;
            self.run_start = page;
        }
        self.run.push(bytes);
        Ok(())
    }

    fn submit(&mut self) -> Result<()> {
        if self.run.is_empty() {
            return Ok(());
        }
        while self.in_flight_bytes >= MAX_IN_FLIGHT_BYTES || self.ring()?.room() == 0 {
            self.reap()?;
        }
        if self.slab.len() < self.run.len() * self.file.page_bytes {
            self.slab = self.slabs.take();
        }
        let mut buffer = self.slab.split_to(self.run.len() * self.file.page_bytes);
        for (place, page) in buffer.chunks_mut(self.file.page_bytes).zip(self.run.drain(..)) {
            place.copy_from_slice(&page);
        }
        let bytes = buffer.len() as u64;
        let (file, offset) = (self.file.file.clone(), self.file.offset(self.run_start));
        self.ring()?.push(bytes, Request::Write { file, offset, data: buffer.freeze(), sync: false });
        self.in_flight_bytes += bytes;
        Ok(())
    }

    /// The ring, which has nothing in flight between batches.
    pub fn ring(&mut self) -> io::Result<&mut Ring> {
        match &mut self.ring {
            Some(ring) => Ok(ring),
            none => Ok(none.insert(self.disk.ring(MAX_PAGES_READ_TOGETHER)?)),
        }
    }

    /// Waits for one write. Its token is its length.
    fn reap(&mut self) -> Result<()> {
        let done = self.ring()?.wait().expect("a write is in flight");
        self.in_flight_bytes -= done.token;
        self.check(done.result).map(drop)
    }

    /// Makes the pages written so far durable, and only then the root that names them (invariant 3).
    pub fn publish(&mut self, root: &Root, side: u8) -> Result<()> {
        self.prepare()?;
        let file = &self.file.file;
        let result = file.sync().and_then(|()| root.write(file, side)).and_then(|()| file.sync());
        self.check(result)
    }
}

fn with_slack(pages: u32) -> u32 {
    pages + (pages / 8).clamp(MIN_SLACK_PAGES, MAX_SLACK_PAGES)
}

pub fn allocate(file: &PageFile, pages: u32) -> Result<()> {
    file.file.allocate(file.offset(pages)).map_err(|error| match error.kind() {
        io::ErrorKind::StorageFull => Error::Full,
        _ => error.into(),
    })
}
