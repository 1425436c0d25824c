//! Which pages are in use, and which may be written.
//!
//! The file is a row of groups. The first pages of each are set aside: four for the roots, which only
//! the first group uses, and two for alternating copies of the group's bitmap.

use std::sync::Arc;

use stowlog_disk::BLOCK_BYTES;

pub const ROOT_PAGES: u32 = 4;
pub const RESERVED_PAGES: u32 = ROOT_PAGES + 2;
pub const GROUP_PAGES: u32 = BLOCK_BYTES as u32 * u8::BITS;
/// As many as a root can list: 100 GiB of 4 KiB pages.
pub const MAX_GROUPS: usize = 800;
pub const MAX_PAGES: u32 = MAX_GROUPS as u32 * GROUP_PAGES;
const GROUP_WORDS: usize = (GROUP_PAGES / u64::BITS) as usize;

pub type Bitmap = [u64; GROUP_WORDS];

/// The page that holds one of the two copies of a group's bitmap.
pub fn bitmap_page(group: usize, side: u8) -> u32 {
    group as u32 * GROUP_PAGES + ROOT_PAGES + u32::from(side & 1)
}

/// A set of pages. Clones share the bitmaps of the groups in which they agree.
#[derive(Clone, Default)]
pub struct PageSet {
    pub groups: Vec<Arc<Bitmap>>,
}

impl PageSet {
    fn word(&self, index: usize) -> u64 {
        self.groups.get(index / GROUP_WORDS).map_or(0, |group| group[index % GROUP_WORDS])
    }

    fn words(&self) -> usize {
        self.groups.len() * GROUP_WORDS
    }

    /// Adds or removes a page below [`MAX_PAGES`], and says whether that changed the set.
    pub fn set(&mut self, page: u32, present: bool) -> bool {
        let (index, bit) = ((page / u64::BITS) as usize, 1 << (page % u64::BITS));
        if (self.word(index) & bit != 0) == present {
            return false;
        }
        while self.words() <= index {
            self.groups.push(Arc::new([0; GROUP_WORDS]));
        }
        Arc::make_mut(&mut self.groups[index / GROUP_WORDS])[index % GROUP_WORDS] ^= bit;
        true
    }

    /// The length, in pages, of the shortest file that holds the set.
    pub fn end(&self) -> u32 {
        let last = (0..self.words()).rfind(|&index| self.word(index) != 0);
        last.map_or(RESERVED_PAGES, |index| (index as u32 + 1) * u64::BITS - self.word(index).leading_zeros())
    }

    /// Forgets empty groups at the end, so that the file can be cut short of their bitmaps.
    pub fn trim(&mut self) {
        self.groups.truncate(self.end().div_ceil(GROUP_PAGES) as usize);
    }

    /// The pages that `other` lacks.
    pub fn without(&self, other: &Self) -> impl Iterator<Item = u32> {
        (0..self.words()).flat_map(|index| pages_in(index, self.word(index) & !other.word(index)))
    }

    /// The lowest page that is in one set and not in the other.
    pub fn first_difference(&self, other: &Self) -> Option<u32> {
        (0..self.words().max(other.words())).find_map(|index| {
            let difference = self.word(index) ^ other.word(index);
            (difference != 0).then(|| index as u32 * u64::BITS + difference.trailing_zeros())
        })
    }
}

/// Hands out the lowest pages that no state still in use can reach (invariant 2).
pub struct Space {
    /// The pages of the state being built.
    pub used: PageSet,
    /// The pages of the last commit, and of each older one that a snapshot holds.
    pub pinned: Vec<PageSet>,
    /// No word below this one has a free page.
    first_word: usize,
}

impl Space {
    pub fn new(used: PageSet, pinned: Vec<PageSet>) -> Self {
        Self { used, pinned, first_word: 0 }
    }

    fn free_bits(&self, index: usize) -> u64 {
        let reserved = if index.is_multiple_of(GROUP_WORDS) { (1 << RESERVED_PAGES) - 1 } else { 0 };
        !self.pinned.iter().fold(reserved | self.used.word(index), |taken, set| taken | set.word(index))
    }

    /// The lowest free page, which may lie beyond the end of the file.
    pub fn allocate(&mut self) -> Option<u32> {
        self.first_word = (self.first_word..MAX_GROUPS * GROUP_WORDS).find(|&at| self.free_bits(at) != 0)?;
        let page = self.first_word as u32 * u64::BITS + self.free_bits(self.first_word).trailing_zeros();
        self.used.set(page, true);
        Some(page)
    }

    /// Says whether the page was in use.
    pub fn release(&mut self, page: u32) -> bool {
        self.first_word = self.first_word.min((page / u64::BITS) as usize);
        self.used.set(page, false)
    }

    /// The free pages, lowest first.
    pub fn free_pages(&self) -> impl Iterator<Item = u32> {
        (0..MAX_GROUPS * GROUP_WORDS).flat_map(|index| pages_in(index, self.free_bits(index)))
    }

    /// The length, in pages, of the shortest file that holds all that is pinned and `free` pages more.
    pub fn end_with(&self, free: usize) -> Option<u32> {
        let room = match free.checked_sub(1) {
            Some(last) => self.free_pages().nth(last)? + 1,
            None => RESERVED_PAGES,
        };
        Some(self.pinned.iter().map(PageSet::end).fold(room, u32::max))
    }
}

/// The pages that `bits` stand for, as the word at `index` of a set.
fn pages_in(index: usize, mut bits: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let bit = (bits != 0).then(|| bits.trailing_zeros())?;
        bits &= bits - 1;
        Some(index as u32 * u64::BITS + bit)
    })
}
