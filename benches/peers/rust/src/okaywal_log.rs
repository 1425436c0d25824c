//! okaywal, with large preallocated files. It cannot keep a backlog: a checkpoint discards what it wrote.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use okaywal::{Configuration, LogVoid, WriteAheadLog};

use crate::load::{Log, Writer};

pub fn open(directory: &Path) -> Result<WriteAheadLog> {
    let files = Configuration::default_for(directory).preallocate_bytes(64 << 20);
    Ok(files.checkpoint_after_bytes(56 << 20).buffer_bytes(1 << 20).open(LogVoid)?)
}

impl Log for WriteAheadLog {
    type Buffers = ();

    fn commit(&self, writer: &mut Writer<()>, append: Range<u64>, acknowledge: Range<u64>) -> Result<()> {
        let mut entry = self.begin_entry()?;
        for sequence in append {
            entry.write_chunk(writer.load.body(sequence))?;
        }
        if !acknowledge.is_empty() {
            entry.write_chunk(&acknowledge.end.to_le_bytes())?;
        }
        Ok(entry.commit().map(drop)?)
    }

    /// A broker on this log would deliver from its own memory, so reading is free.
    fn read(&self, _: &mut Writer<()>, messages: Range<u64>) -> Result<u64> {
        Ok(messages.end - messages.start)
    }

    /// Every commit has been synced.
    fn sync(&self) -> Result<()> {
        Ok(())
    }
}
