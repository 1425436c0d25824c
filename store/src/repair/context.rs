//! The directory under examination, the room to work in, and the damage found so far.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;

use stowlog_disk::{Disk, DiskOptions};
use stowlog_index::{Config, Tree};
use stowlog_journal::salvage::{Image, Inventory, Part, Piece, find_intact};
use stowlog_journal::{DIRECTORY, Location, Record};
use stowlog_pager::PageCache;
use tempfile::TempDir;

use crate::format::record::{Logged, decode};
use crate::format::run::Run;
use crate::types::id::LaneId;
use crate::{Damage, Error, Options, Result, Tuning};

/// The trees made for a journal up to this size are kept in memory, and those of a larger in temporary files.
const SMALL_JOURNAL_BYTES: u64 = 256 << 20;

pub(super) struct Context<'a> {
    pub disk: &'a Disk,
    pub inventory: Inventory,
    pub tuning: Tuning,
    scratch: Disk,
    _scratch_directory: Option<TempDir>,
    damage: RefCell<BTreeMap<(PathBuf, u64), &'static str>>,
    progress: RefCell<&'a mut dyn FnMut(u64, u64)>,
    read_bytes: Cell<u64>,
}

impl<'a> Context<'a> {
    pub fn open(options: &Options, disk: &'a Disk, progress: &'a mut dyn FnMut(u64, u64)) -> Result<Self> {
        let has_journal = disk.list("")?.iter().any(|entry| entry == DIRECTORY);
        let is_ours = |entry: &String| entry.starts_with("head") || entry.ends_with(".seg");
        if !has_journal || !disk.list(DIRECTORY)?.iter().any(is_ours) {
            return Err(Error::NotAStore { path: disk.path(""), cause: "it has no journal".into() });
        }
        let inventory = Inventory::open(disk)?;
        let directory = (inventory.bytes() > SMALL_JOURNAL_BYTES).then(tempfile::tempdir).transpose()?;
        let scratch =
            directory.as_ref().map(|directory| Disk::open(directory.path(), DiskOptions::default()));
        let context = Self {
            disk,
            inventory,
            tuning: options.tuning(disk)?,
            scratch: scratch.transpose()?.unwrap_or_else(Disk::memory),
            _scratch_directory: directory,
            damage: RefCell::default(),
            progress: RefCell::new(progress),
            read_bytes: Cell::new(0),
        };
        context.inventory.head_damage().into_iter().for_each(|damage| context.note(damage.clone()));
        Ok(context)
    }

    pub fn index_config(&self) -> Config {
        let budget = &self.tuning.budget;
        Config { cache: PageCache::new(budget.page_bytes), dirty_bytes: budget.dirty_page_bytes }
    }

    /// An empty tree that is no part of the store.
    pub fn scratch_tree(&self, name: &str) -> Result<Tree> {
        Ok(Tree::create(&self.scratch, name, self.index_config())?)
    }

    pub fn note(&self, Damage { path, offset, cause }: Damage) {
        self.damage.borrow_mut().entry((path, offset)).or_insert(cause);
    }

    pub fn damage(&self) -> Vec<Damage> {
        let found = self.damage.borrow();
        found
            .iter()
            .map(|((path, offset), cause)| Damage { path: path.clone(), offset: *offset, cause })
            .collect()
    }

    pub fn read_bytes(&self) -> u64 {
        self.read_bytes.get()
    }

    pub fn count(&self, bytes: u64) {
        self.read_bytes.set(self.read_bytes.get() + bytes);
    }

    pub fn read(&self, parts: &[Part], mut visit: impl FnMut(&Image) -> Result<()>) -> Result<()> {
        let length = |part: &Part| self.inventory.length(part) as u64;
        let total_bytes = self.read_bytes() + parts.iter().map(length).sum::<u64>();
        self.inventory.read(parts, |image| {
            visit(image)?;
            self.count(length(image.part()));
            self.progress.borrow_mut()(self.read_bytes(), total_bytes);
            Ok(())
        })
    }

    /// As [`Image::walk`], for a part that the store needs: its damage is noted, and given with each piece.
    pub fn examine<'i>(
        &self,
        image: &'i Image,
        linked: bool,
        mut visit: impl FnMut(Piece<'i>, Option<Damage>) -> Result<()>,
    ) -> Result<u32> {
        let id = image.part().id;
        let of_file = self.inventory.previous(id).err().inspect(|damage| self.note(damage.clone()));
        image.walk(linked, |piece| {
            let at = |offset, cause| Some(self.inventory.damage(id, offset, cause));
            let damage = match piece {
                Piece::Record(..) => return visit(piece, None),
                Piece::DamagedValue(_, location) => at(location.offset, "a record is damaged"),
                Piece::DamagedHeader(offset) => at(offset, "a frame's header is damaged"),
                Piece::DamagedRange { bytes: [], .. } if of_file.is_some() => of_file.clone(),
                Piece::DamagedRange { offset, .. } => at(offset, "a frame is damaged"),
            };
            damage.iter().for_each(|damage| self.note(damage.clone()));
            visit(piece, damage)
        })
    }
}

/// What can be decoded in a piece of segment number `segment`. A run may have damaged messages.
pub(super) fn logged_in<'a>(segment: u64, piece: &Piece<'a>) -> impl Iterator<Item = Logged<'a>> + use<'a> {
    let (whole, start, damaged) = match *piece {
        Piece::Record(record, location) => (decode(record, location, true), 0, &[][..]),
        Piece::DamagedValue(record, location) => (decode(record, location, false), 0, &[][..]),
        Piece::DamagedRange { offset, bytes, .. } => (None, offset, bytes),
        Piece::DamagedHeader(_) => (None, 0, &[][..]),
    };
    let decode_at = move |at: u32, record: Record<'a>, is_intact| {
        decode(
            record,
            Location { segment, offset: start + at, bytes: record.as_bytes().len() as u32 },
            is_intact,
        )
    };
    let is_plausible = |record: &Record<'_>| {
        let location = Location { bytes: record.as_bytes().len() as u32, ..Location::default() };
        record.run().is_some() || decode(*record, location, true).is_some()
    };
    let found = find_intact(damaged, is_plausible);
    whole.into_iter().chain(found.filter_map(move |(at, record)| decode_at(at, record, record.is_intact())))
}

/// The messages in a piece of segment number `segment`, as runs that are intact and single ones that are not.
pub(super) fn runs_in(segment: u64, piece: &Piece<'_>) -> Vec<(LaneId, Run, bool)> {
    let mut all = Vec::new();
    for logged in logged_in(segment, piece) {
        let Logged::Append { lane, run, damaged } = logged else { continue };
        let mut from = run.sequence;
        for sequence in damaged.into_iter().chain([run.end()]) {
            all.extend(run.part(from..sequence).map(|part| (lane, part, true)));
            all.extend(run.part(sequence..sequence + 1).map(|part| (lane, part, false)));
            from = sequence + 1;
        }
    }
    all
}
