//! Writes a new start for a journal beside the old files, and switches to it with one rename.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;

use stowlog_disk::{Notifier, Runtime, Worker};

use super::Inventory;
use crate::health::Health;
use crate::{Class, Config, Pool, Result, SegmentId, handover, recovery};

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
        if inventory.block_bytes != inventory.disk.block_bytes() {
            let cause = "the journal was made on a disk with other blocks; repair it there";
            return Err(io::Error::new(io::ErrorKind::Unsupported, cause).into());
        }
        handover::entries(&inventory.disk, false)?;
        let pool = Pool::new(
            (inventory.disk.clone(), runtime.clone(), Health::new(Notifier::default())),
            config,
            (inventory.journal_id, inventory.block_bytes),
            inventory.files.keys().copied().collect(),
        );
        let numbers = inventory.files.values().filter_map(|(_, header)| Some(header.as_ref()?.id.number));
        if let Some(&slot) = inventory.files.keys().next() {
            // Declaring a segment is what moves the pool's counter on.
            pool.keep(
                SegmentId { number: numbers.fold(highest_number, u64::max), slot, salt: 0, bytes: 0 },
                0,
            )?;
        }
        let stepped = pool.clone();
        let worker = Some(runtime.spawn("stowlog-spares", &pool.notifier, move || stepped.step())?);
        Ok(Self { pool, worker })
    }

    /// For [`SideLog`](crate::SideLog)s.
    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// Replaces the head with one that has `anchor`, and nothing to replay.
    pub fn commit(self, anchor: &[u8]) -> Result<()> {
        let pool = &self.pool;
        let take = poll_fn(|context| pool.poll_take(Class::Maintenance, 0, context.waker()));
        let fresh = pool.runtime.block_on(take, None).expect("there is no time-out")?;
        recovery::begin_log(&pool.disk, &fresh.file, pool.journal_id, fresh.segment.id(), anchor)
    }
}

impl Drop for Rewriter {
    fn drop(&mut self) {
        self.pool.close();
        self.worker.take().into_iter().for_each(Worker::join);
    }
}
