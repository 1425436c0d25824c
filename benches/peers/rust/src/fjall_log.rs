//! fjall, keyed by writer and sequence, with `fdatasync`, no compression, and large values kept apart.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, KvSeparationOptions, PersistMode};

use crate::load::{Load, Log, Writer};

const SEPARATE_FROM_BYTES: usize = 4 << 10;

pub struct Fjall {
    database: Database,
    messages: Keyspace,
}

pub fn open(directory: &Path, load: &Load) -> Result<Fjall> {
    let database = Database::builder(directory).open()?;
    let separation = (load.size >= SEPARATE_FROM_BYTES).then(KvSeparationOptions::default);
    let options = || KeyspaceCreateOptions::default().with_kv_separation(separation);
    Ok(Fjall { messages: database.keyspace("messages", options)?, database })
}

fn key(writer: u64, sequence: u64) -> [u8; 16] {
    (u128::from(writer) << 64 | u128::from(sequence)).to_be_bytes()
}

impl Log for Fjall {
    type Buffers = ();

    fn commit(&self, writer: &mut Writer<()>, append: Range<u64>, acknowledge: Range<u64>) -> Result<()> {
        let mut batch =
            self.database.batch().durability((!append.is_empty()).then_some(PersistMode::SyncData));
        for sequence in append {
            batch.insert(&self.messages, key(writer.number, sequence), writer.load.body(sequence));
        }
        acknowledge.for_each(|sequence| batch.remove(&self.messages, key(writer.number, sequence)));
        Ok(batch.commit()?)
    }

    fn read(&self, writer: &mut Writer<()>, messages: Range<u64>) -> Result<u64> {
        let found = self.messages.range(key(writer.number, messages.start)..key(writer.number, messages.end));
        Ok(found.map(|entry| entry.value().map(|_| 1)).sum::<Result<_, _>>()?)
    }

    fn sync(&self) -> Result<()> {
        Ok(self.database.persist(PersistMode::SyncData)?)
    }
}
