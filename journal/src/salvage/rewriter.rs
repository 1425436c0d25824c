//! Writes a new start for a journal beside the old files, and switches to it with one rename.

use std::sync::Arc;

use stowlog_disk::{Runtime, Worker};

use super::Inventory;
use crate::directory::Directory;
use crate::spares::Usage;
use crate::{Class, Config, Pool, Result, SegmentId, recovery, staging};

/// A pool that makes only new files. Until [`Rewriter::commit`], the journal is as it was.
pub struct Rewriter {
    pool: Arc<Pool>,
    worker: Option<Worker>,
}

impl Rewriter {
    /// Its segments are numbered after all those in `inventory`, and after `highest_number`.
    pub fn new(
        inventory: &Inventory,
        runtime: &Runtime,
        config: Config,
        highest_number: u64,
    ) -> Result<Self> {
        staging::entries(&inventory.disk, false)?;
        let Inventory { disk, journal_id, block_bytes, files, .. } = inventory;
        let config = Config { min_segment_bytes: config.segment_bytes, ..config };
        let directory = Directory::new(disk.clone(), runtime.clone(), config, *journal_id, *block_bytes);
        let pool = Pool::new(directory, files.keys().copied().collect());
        let numbers = inventory.files.values().filter_map(|(_, header)| Some(header.as_ref()?.id.number));
        if let Some(&slot) = inventory.files.keys().next() {
            // Declaring a segment is what moves the pool's counter on.
            let number = numbers.fold(highest_number, u64::max);
            pool.keep(SegmentId { number, slot, salt: 0, bytes: 0 }, 0)?;
        }
        let stepped = pool.spares.clone();
        let worker = Some(
            runtime.spawn("stowlog-spares", &pool.spares.notifier, move || stepped.step(Usage::default()))?,
        );
        Ok(Self { pool, worker })
    }

    /// For [`SideLog`](crate::SideLog)s.
    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// Replaces the head with one that has `anchor`, and nothing to replay.
    pub fn commit(self, anchor: &[u8]) -> Result<()> {
        let (pool, new) = (&self.pool, self.pool.take(Class::Maintenance, self.pool.directory.block_bytes)?);
        recovery::begin_log(
            &pool.directory.disk,
            &new.file,
            (pool.directory.journal_id, pool.directory.block_bytes),
            new.segment.id(),
            anchor,
        )
    }
}

impl Drop for Rewriter {
    fn drop(&mut self) {
        self.pool.spares.close();
        self.worker.take().into_iter().for_each(Worker::join);
    }
}
