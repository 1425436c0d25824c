use std::sync::Arc;

use stowlog_disk::{Buffer, File};

use crate::frame::{self, HEADER_BYTES, Stamp};
use crate::segment::Header;
use crate::{Class, Entries, Location, Pool, Record, Result, Segment, Value};

/// Writes records to segments that are never replayed, such as snapshots and compacted data. They
/// count only once a checkpoint lists them, so dropping the log frees the segments that it took.
pub struct SideLog {
    pool: Arc<Pool>,
    class: Class,
    current: Option<(Arc<Segment>, File)>,
    /// Where the frame in `buffer` goes.
    offset: u32,
    buffer: Buffer,
    used: usize,
    unsynced: bool,
    /// The segments written to, with their ends, and whether this log took them.
    written: Vec<(Arc<Segment>, u32, bool)>,
}

impl SideLog {
    /// A log that carries on at `resume`'s end, or else starts in a new segment.
    pub fn new(pool: &Arc<Pool>, resume: Option<(Arc<Segment>, u32)>) -> Result<Self> {
        let segment = resume.as_ref().map(|(segment, _)| segment);
        Ok(Self {
            pool: pool.clone(),
            class: Class::Maintenance,
            current: segment.map(|segment| segment.file().map(|file| (segment.clone(), file))).transpose()?,
            offset: resume.as_ref().map_or(0, |(_, end)| *end),
            buffer: Buffer::default(),
            used: HEADER_BYTES,
            unsynced: false,
            written: resume.into_iter().map(|(segment, end)| (segment, end, false)).collect(),
        })
    }

    /// Takes segments as a write of `class` would, and not down to the last.
    #[must_use]
    pub fn with_class(mut self, class: Class) -> Self {
        self.class = class;
        self
    }

    /// Adds a new record.
    pub fn push(&mut self, key: &[u8], value: Value<'_>) -> Result<Location> {
        let (location, room) = self.room(Record::size(key.len(), value.bytes()))?;
        Record::encode(room, key, value);
        Ok(location)
    }

    /// Adds a new run, whose first entry has the number `first`.
    pub fn push_run(&mut self, key: &[u8], first: u64, entries: Entries<'_>) -> Result<Location> {
        let (location, room) = self.room(Record::run_size(key.len(), entries.bytes()))?;
        Record::encode_run(room, key, first, entries);
        Ok(location)
    }

    /// Adds a record verbatim.
    pub fn copy(&mut self, record: Record<'_>) -> Result<Location> {
        let (location, room) = self.room(record.as_bytes().len())?;
        room.copy_from_slice(record.as_bytes());
        Ok(location)
    }

    /// Makes everything durable, and returns the segments written to, oldest first, with their ends.
    pub fn sync(&mut self) -> Result<Vec<(Arc<Segment>, u32)>> {
        self.write_frame()?;
        if let Some((_, file)) = self.current.as_ref().filter(|_| std::mem::take(&mut self.unsynced)) {
            self.pool.directory.health.guard(|| file.sync())?;
        }
        Ok(self.written.iter().map(|(segment, end, _)| (segment.clone(), *end)).collect())
    }

    /// Keeps the segments, now that a checkpoint lists them.
    pub fn keep(mut self) {
        self.written.drain(..).for_each(|(segment, end, _)| segment.set_end(end));
    }

    fn room(&mut self, bytes: usize) -> Result<(Location, &mut [u8])> {
        let capacity = self.current.as_ref().map_or(0, |(segment, _)| segment.id().bytes as usize);
        if self.used + bytes > self.buffer.len().min(capacity.saturating_sub(self.offset as usize)) {
            self.write_frame()?;
            let needed = (HEADER_BYTES + bytes).next_multiple_of(self.pool.directory.block_bytes);
            if self.offset as usize + needed > capacity {
                self.next_segment(needed)?;
            }
            let wanted = needed.max(self.pool.directory.config.slab_bytes / 4);
            if self.buffer.len() != wanted {
                self.buffer = Buffer::zeroed(wanted);
            }
        }
        let (segment, _) = self.current.as_ref().expect("there is a segment");
        let start = self.used;
        self.used += bytes;
        let (segment, offset) = (segment.id().number, self.offset + start as u32);
        Ok((Location { segment, offset, bytes: bytes as u32 }, &mut self.buffer[start..self.used]))
    }

    fn write_frame(&mut self) -> Result<()> {
        let Some((segment, file)) = self.current.as_ref().filter(|_| self.used > HEADER_BYTES) else {
            return Ok(());
        };
        let frame = &mut self.buffer[..self.used.next_multiple_of(self.pool.directory.block_bytes)];
        let stamp = Stamp { salt: segment.id().salt, offset: self.offset, ..Stamp::default() };
        frame::seal(frame, self.used, stamp);
        self.pool.directory.health.guard(|| file.write_at(frame, self.offset.into(), false))?;
        self.offset += frame.len() as u32;
        (self.used, self.unsynced) = (HEADER_BYTES, true);
        self.written.last_mut().expect("the current segment is listed").1 = self.offset;
        Ok(())
    }

    fn next_segment(&mut self, frame_bytes: usize) -> Result<()> {
        self.sync()?;
        let pool = &self.pool;
        let new = pool.take(self.class, frame_bytes)?;
        let previous = self.current.as_ref().map(|(segment, _)| (segment.id(), self.offset));
        self.offset = pool.directory.block_bytes as u32;
        self.written.push((new.segment.clone(), self.offset, true));
        let header = Header { journal_id: pool.directory.journal_id, id: new.segment.id(), previous };
        pool.directory.health.guard(|| header.write(&new.file, pool.directory.block_bytes, false))?;
        (self.current, self.unsynced) = (Some((new.segment, new.file)), true);
        Ok(())
    }
}

impl Drop for SideLog {
    fn drop(&mut self) {
        for (segment, _, _) in self.written.iter().filter(|(_, _, taken)| *taken) {
            self.pool.retire(segment.id().number);
        }
    }
}
