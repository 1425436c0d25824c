//! The names of the journal's files, below the disk's root.

/// The directory, below the disk's root, that holds the journal's files.
pub const DIRECTORY: &str = "journal";
pub(crate) const HEAD: &str = "journal/head";
pub(crate) const HEAD_WHILE_CREATED: &str = "journal/head.new";
/// Marks a backup that nobody has written to, and lists its segments.
pub(crate) const MANIFEST: &str = "journal/backup";

pub(crate) fn file_name(slot: u32) -> String {
    format!("{DIRECTORY}/{slot:08}.seg")
}

pub(crate) fn slot_of(entry: &str) -> Option<u32> {
    entry.strip_suffix(".seg")?.parse().ok().filter(|slot| format!("{slot:08}.seg") == entry)
}
