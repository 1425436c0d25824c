//! raft-engine, with a region for each writer, prefilled and recycled files, and no compression.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use protobuf::well_known_types::BytesValue;
use raft_engine::{Command, Config, Engine, LogBatch, MessageExt, ReadableSize};

use crate::load::{Load, Log, Workload, Writer};

/// The writers together keep this much of an appended backlog, so that files are recycled early.
const KEPT_BYTES: u64 = 64 << 20;

/// An entry whose first eight bytes are its index.
struct Numbered;

impl MessageExt for Numbered {
    type Entry = BytesValue;

    fn index(entry: &BytesValue) -> u64 {
        u64::from_le_bytes(*entry.value.first_chunk().expect("a body has at least eight bytes"))
    }
}

#[derive(Default)]
pub struct Buffers {
    batch: LogBatch,
    /// They are filled once, so that only the engine copies a body.
    outgoing: Vec<BytesValue>,
    incoming: Vec<BytesValue>,
    unpurged_bytes: u64,
}

pub fn open(directory: &Path, load: &Load) -> Result<Engine> {
    Ok(Engine::open(Config {
        dir: directory.to_string_lossy().into(),
        batch_compression_threshold: ReadableSize(0),
        target_file_size: ReadableSize::mb(64),
        purge_threshold: ReadableSize::mb(384),
        prefill_for_recycle: load.workload != Workload::Drain,
        ..Config::default()
    })?)
}

impl Log for Engine {
    type Buffers = Buffers;

    fn commit(
        &self,
        writer: &mut Writer<Buffers>,
        append: Range<u64>,
        acknowledge: Range<u64>,
    ) -> Result<()> {
        let Writer { load, number: region, buffers } = writer;
        for sequence in buffers.outgoing.len() as u64..load.batch {
            buffers.outgoing.push(BytesValue { value: load.body(sequence).into(), ..BytesValue::default() });
        }
        if !append.is_empty() {
            for (entry, sequence) in buffers.outgoing.iter_mut().zip(append.clone()) {
                entry.value[..8].copy_from_slice(&sequence.to_le_bytes());
            }
            buffers.batch.add_entries::<Numbered>(*region, &buffers.outgoing)?;
        }
        if !acknowledge.is_empty() {
            buffers.batch.add_command(*region, Command::Compact { index: acknowledge.end });
        }
        buffers.unpurged_bytes += self.write(&mut buffers.batch, !append.is_empty())? as u64;
        if load.workload != Workload::Fill && buffers.unpurged_bytes >= KEPT_BYTES / load.writers {
            if load.workload == Workload::Append {
                self.compact_to(*region, append.end);
            }
            self.purge_expired_files()?;
            buffers.unpurged_bytes = 0;
        }
        Ok(())
    }

    fn read(&self, writer: &mut Writer<Buffers>, messages: Range<u64>) -> Result<u64> {
        let (region, incoming) = (writer.number, &mut writer.buffers.incoming);
        let end = self.last_index(region).map_or(0, |last| messages.end.min(last + 1));
        if end <= messages.start {
            return Ok(0);
        }
        incoming.clear();
        Ok(self.fetch_entries_to::<Numbered>(region, messages.start, end, None, incoming)? as u64)
    }

    /// The engine's own `sync` skips its empty batch, so this writes a key.
    fn sync(&self) -> Result<()> {
        let mut batch = LogBatch::default();
        batch.put(u64::MAX, b"synced".into(), Vec::new())?;
        Ok(self.write(&mut batch, true).map(drop)?)
    }
}
