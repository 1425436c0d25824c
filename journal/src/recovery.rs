//! Opening: find the head, replay the chain, and only then write.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;

use stowlog_disk::sync::Mutex;
use stowlog_disk::{Buffer, Disk, Event, File, Notifier, Runtime, SlabPool};

use crate::frame::{self, HEADER_BYTES, Link, Stamp};
use crate::head::{self, Contents, Head};
use crate::health::Health;
use crate::journal::Shared;
use crate::scan::Bounds;
use crate::tail::Tail;
use crate::writer::{End, WRITES_IN_FLIGHT, Writer};
use crate::{
    Callbacks, Config, DIRECTORY, Error, Found, Journal, Pool, Position, Result, Scanner, Segment, SegmentId,
    segment,
};

/// A journal that is locked and being read back. An existing one is unchanged until [`Recovery::finish`].
pub struct Recovery {
    pool: Arc<Pool>,
    head: Head,
    notifier: Notifier,
    replayed: Option<(VecDeque<Arc<Segment>>, End)>,
}

impl Recovery {
    /// Locks the disk's directory and reads the head. Creates the journal if there is none.
    pub fn begin(disk: Disk, runtime: Runtime, config: Config) -> Result<Self> {
        disk.lock().map_err(|error| Error::from_lock(error, &disk))?;
        let (head, slots) = find_or_create(&disk, &runtime, &config).inspect_err(|_| disk.unlock())?;
        let notifier = Notifier::default();
        let health = Health::new(notifier.clone());
        let pool =
            Pool::new((disk, runtime, health), config, (head.contents.journal_id, head.block_bytes()), slots);
        Ok(Self { pool, head, notifier, replayed: None })
    }

    /// The random id that the journal was created with.
    pub fn journal_id(&self) -> u128 {
        self.pool.journal_id
    }

    /// What the last [`Journal::checkpoint`] recorded, or nothing if there has been none.
    pub fn anchor(&self) -> &[u8] {
        &self.head.contents.anchor
    }

    /// The segments, for declaring and reading those from before the checkpoint.
    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// Visits everything since the last checkpoint, in order. Returns how many bytes that was. It may be
    /// called more than once.
    pub fn replay<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(Found<'_>) -> Result<(), E>,
    ) -> Result<u64, E> {
        let (start, mut bytes) = (self.head.contents.start, 0);
        let (chain, mut scanner, mut last) = (self.chain()?, Scanner::new(&self.pool), None);
        for (segment, end) in &chain {
            let block = self.pool.block_bytes as u32;
            let (from, durable) = match segment.id().number == start.segment {
                true => (start.offset, start.offset.saturating_add(1)),
                false => (block, block),
            };
            let (durable, limit) = end.map_or((durable, segment.id().bytes), |end| (end, end));
            let scanned =
                scanner.scan_within(segment, Bounds { from, durable, limit, linked: true }, &mut visit)?;
            segment.set_end(scanned.end);
            bytes += u64::from(scanned.end.saturating_sub(from));
            last = Some(End { segment: segment.clone(), link: scanned.link, sealed: scanned.sealed });
        }
        self.replayed = last.map(|end| (chain.into_iter().map(|(segment, _)| segment).collect(), end));
        Ok(bytes)
    }

    /// The segments from the start of replay on, each but the newest with its end.
    fn chain(&self) -> Result<VecDeque<(Arc<Segment>, Option<u32>)>> {
        let (start, mut chain) = (self.head.contents.start, VecDeque::new());
        let (mut id, mut end) = (self.head.contents.newest, None);
        loop {
            let segment = self.pool.keep(id, 0)?;
            let previous = segment.previous()?;
            chain.push_front((segment.clone(), end));
            match previous {
                _ if id.number == start.segment => return Ok(chain),
                Some((before, at)) if before.number >= start.segment => (id, end) = (before, Some(at)),
                _ => return Err(Error::Corrupt(segment.damage(0, "the chain of segments is broken"))),
            }
        }
    }

    /// Makes durable what was replayed, and starts the journal (invariants 6 and 11).
    ///
    /// # Panics
    /// Unless [`Recovery::replay`] has succeeded.
    pub fn finish(self) -> Result<Journal> {
        let Self { pool, mut head, notifier, replayed } = self;
        let (chain, end) = replayed.expect("replay comes first");
        if !pool.config.read_only {
            if !pool.block_bytes.is_multiple_of(pool.disk.block_bytes()) {
                let cause =
                    "the journal was made on a disk with smaller blocks; export it there and import it here";
                return Err(io::Error::new(io::ErrorKind::Unsupported, cause).into());
            }
            let file = end.segment.file()?;
            pool.health.guard(|| file.sync())?;
            head.settle(&pool.health)?;
            pool.adopt_free_files()?;
        }
        let (config, runtime) = (&pool.config, &pool.runtime);
        let slabs = SlabPool::new(
            config.slab_bytes,
            config.window_bytes.max(config.recent_bytes).div_ceil(config.slab_bytes),
        );
        let position = Position { segment: end.segment.id().number, offset: end.segment.end() };
        let tail = Tail::new(chain, position, slabs, pool.block_bytes);
        let writer =
            Writer::new(pool.disk.ring(WRITES_IN_FLIGHT)?, end, runtime.random(), runtime.elapsed())?;
        let callbacks = Callbacks::start(runtime)?;
        Journal::start(Arc::new_cyclic(|this| Shared {
            this: this.clone(),
            pool,
            head: Mutex::new(head),
            tail: Mutex::new(tail),
            writer: Mutex::new(writer),
            recent: Mutex::default(),
            callbacks,
            notifier,
            stopped: Event::default(),
        }))
    }
}

fn find_or_create(disk: &Disk, runtime: &Runtime, config: &Config) -> Result<(Head, BTreeSet<u32>)> {
    let exists = disk.list("")?.iter().any(|entry| entry == DIRECTORY);
    let entries = if exists { crate::handover::entries(disk, config.read_only)? } else { Vec::new() };
    let names = || entries.iter().map(|entry| format!("{DIRECTORY}/{entry}"));
    if names().any(|name| name == head::NAME) {
        return Ok((Head::read(disk)?, entries.iter().filter_map(|entry| segment::slot_of(entry)).collect()));
    }
    // Nothing is accepted until there are spares, so these two alone are an unfinished creation.
    if config.read_only
        || names().any(|name| name != head::NAME_WHILE_CREATED && name != segment::file_name(0))
    {
        return Err(Error::corrupt(disk.path(head::NAME), 0u32, "the head is missing"));
    }
    create(disk, runtime, config)?;
    Ok((Head::read(disk)?, BTreeSet::from([0])))
}

fn create(disk: &Disk, runtime: &Runtime, config: &Config) -> Result<()> {
    let journal_id = u128::from(runtime.random()) << 64 | u128::from(runtime.random());
    let id = SegmentId { number: 1, slot: 0, salt: runtime.random(), bytes: config.segment_bytes };
    disk.create_dir(DIRECTORY)?;
    disk.sync_dir("")?;
    let file = disk.create(&segment::file_name(id.slot))?;
    file.allocate(id.bytes.into())?;
    begin_log(disk, &file, journal_id, id, &[])
}

/// Makes `file` the only segment to replay, with nothing in it, and writes a head that names it.
pub(crate) fn begin_log(
    disk: &Disk,
    file: &File,
    journal_id: u128,
    id: SegmentId,
    anchor: &[u8],
) -> Result<()> {
    let block = disk.block_bytes();
    let start = Position { segment: id.number, offset: block as u32 };
    let mut seal = Buffer::zeroed(block);
    let stamp = Stamp {
        salt: id.salt,
        offset: start.offset,
        durable: start.offset,
        opening: 0,
        previous: Link::default(),
    };
    frame::seal(&mut seal, HEADER_BYTES, stamp);
    file.write_at(&segment::header_block(journal_id, id, None, block)?, 0, false)?;
    file.write_at(&seal, start.offset.into(), false)?;
    file.sync()?;
    disk.sync_dir(DIRECTORY)?;
    Head::create(disk, &Contents { updates: 0, journal_id, newest: id, start, anchor: anchor.into() })
}
