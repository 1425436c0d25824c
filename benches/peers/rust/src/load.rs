//! The load that every log gets: threads that each commit a batch, wait for its sync, and go on.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const BODY_STARTS: usize = 1 << 20;
const MAX_FILL_BYTES: u64 = 2 << 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    /// The log may forget old messages as it goes.
    Append,
    /// Each batch is read back, and acknowledged in the next one's commit.
    Both,
    /// The log keeps every message, for a later `Drain`.
    Fill,
    Drain,
}

pub struct Load {
    pub workload: Workload,
    pub size: usize,
    pub writers: u64,
    pub batch: u64,
    time: Duration,
    noise: Vec<u8>,
}

/// A durable log with a stream of numbered messages for each writer.
pub trait Log: Sync {
    /// What a writer keeps from one call to the next.
    type Buffers: Default;

    /// Appends some messages and acknowledges others, with one sync at most: none if nothing is appended.
    fn commit(
        &self,
        writer: &mut Writer<Self::Buffers>,
        append: Range<u64>,
        acknowledge: Range<u64>,
    ) -> Result<()>;

    /// Reads messages back, and returns how many there were.
    fn read(&self, writer: &mut Writer<Self::Buffers>, messages: Range<u64>) -> Result<u64>;

    /// Makes the acknowledgements durable.
    fn sync(&self) -> Result<()>;
}

pub struct Writer<'a, B> {
    pub load: &'a Load,
    pub number: u64,
    pub buffers: B,
}

impl Load {
    pub fn new(workload: Workload, size: usize, writers: u64, batch: u64, time: Duration) -> Self {
        let mut noise = vec![0; size + BODY_STARTS];
        fastrand::fill(&mut noise);
        Self { workload, size, writers, batch, time, noise }
    }

    pub fn body(&self, sequence: u64) -> &[u8] {
        &self.noise[sequence as usize * 7919 % BODY_STARTS..][..self.size]
    }

    pub fn measure(&self, log: &impl Log) -> Result<()> {
        let (written_before, started) = (written_bytes()?, Instant::now());
        let messages = std::thread::scope(|scope| {
            let start = |number| scope.spawn(move || self.write(log, number, started));
            let threads: Vec<_> = (0..self.writers).map(start).collect();
            threads.into_iter().map(|thread| thread.join().expect("a writer panicked")).sum::<Result<u64>>()
        })? as f64;
        log.sync()?;
        let rate = messages / started.elapsed().as_secs_f64();
        let written = (written_bytes()? - written_before) / (messages * self.size as f64);
        println!(r#"{{"messages_per_second":{rate},"written_per_body_byte":{written}}}"#);
        Ok(())
    }

    fn write(&self, log: &impl Log, number: u64, started: Instant) -> Result<u64> {
        let (mut writer, mut next) = (Writer { load: self, number, buffers: Default::default() }, 1);
        if self.workload == Workload::Drain {
            while let count @ 1.. = log.read(&mut writer, next..next + self.batch)? {
                log.commit(&mut writer, 0..0, next..next + count)?;
                next += count;
            }
            return Ok(next - 1);
        }
        let most = if self.workload == Workload::Fill { MAX_FILL_BYTES / self.size as u64 } else { u64::MAX };
        let mut read = 0..0;
        while started.elapsed() < self.time && next < most {
            let batch = next..next + self.batch;
            log.commit(&mut writer, batch.clone(), read.clone())?;
            if self.workload == Workload::Both {
                ensure!(log.read(&mut writer, batch.clone())? == self.batch, "a message is missing");
                read = batch.clone();
            }
            next = batch.end;
        }
        log.commit(&mut writer, 0..0, read)?;
        Ok(next - 1)
    }
}

fn written_bytes() -> Result<f64> {
    let counts = std::fs::read_to_string("/proc/self/io")?;
    Ok(counts
        .lines()
        .find_map(|line| line.strip_prefix("write_bytes: "))
        .context("no write_bytes")?
        .parse()?)
}
