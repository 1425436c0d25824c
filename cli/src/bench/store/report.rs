//! The figures of one workload, and their share of the raw limit.

use std::fmt;

use indicatif::BinaryBytes;
use serde::Serialize;

use super::plan::{Plan, Workload};
use crate::bench::disk::Limits;
use crate::bench::latency::Latency;
use crate::bench::report::{Chart, MIB, Report, grouped};

#[derive(Serialize)]
pub struct Measured {
    #[serde(flatten)]
    pub plan: Plan,
    pub messages: u64,
    pub seconds: f64,
    pub messages_per_second: f64,
    /// Of bodies alone.
    pub bytes_per_second: f64,
    /// From a send, or from when it was due, to its confirmation. A drain has none.
    #[serde(flatten)]
    pub latency: Option<Latency>,
    /// Of the whole process, so the driver's share is in it.
    pub cpu_us_per_message: f64,
    /// All that the process wrote: padding, checkpoints and compaction too.
    pub written_per_body_byte: f64,
    pub purges: u64,
    pub checkpoints: u64,
    pub compacted_bytes: u64,
}

impl Measured {
    /// The raw limit that bounds this workload: what it is called, stowlog's figure, and the disk's.
    pub fn against(&self, limits: &Limits) -> (&'static str, f64, f64) {
        let (bytes, messages) = (self.bytes_per_second / MIB, self.messages_per_second);
        match self.plan {
            Plan { workload: Workload::Drain, .. } => {
                ("read bandwidth", bytes, limits.read_bytes_per_second / MIB)
            }
            Plan { in_flight: 1, .. } => ("synced-write rate", messages, limits.synced_writes_per_second),
            _ => ("durable bandwidth", bytes, limits.durable_bytes_per_second() / MIB),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = BinaryBytes(self.size as u64).to_string().replace(".00", "");
        match (self.workload, self.in_flight) {
            (Workload::Drain, _) => return write!(f, "{size}, drained from a cold cache"),
            (_, 1) => write!(f, "{size}, {} blocking", self.producers)?,
            (_, in_flight) => write!(f, "{size}, {} x {in_flight} in flight", self.producers)?,
        }
        f.write_str(if self.workload == Workload::Both { ", consumed" } else { "" })
    }
}

#[derive(Serialize)]
pub struct Run {
    #[serde(flatten)]
    pub measured: Measured,
    pub ratio_to_disk: Option<f64>,
    disk: Option<Limits>,
}

impl Run {
    pub fn new(measured: Measured, disk: Option<Limits>) -> Self {
        let ratio = disk.as_ref().map(|limits| measured.against(limits)).map(|(_, ours, raw)| ours / raw);
        Self { measured, ratio_to_disk: ratio, disk }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Measured { plan, messages, seconds, purges, checkpoints, .. } = self.measured;
        let Measured { messages_per_second, bytes_per_second, cpu_us_per_message, .. } = self.measured;
        self.disk.iter().try_for_each(|limits| writeln!(f, "{limits}"))?;
        writeln!(f, "store: {plan}; {} messages in {seconds:.2} s", grouped(messages as f64))?;
        write!(
            f,
            "  rate     {} a second, {:.1} MiB/s",
            grouped(messages_per_second),
            bytes_per_second / MIB
        )?;
        if let Some((limit, ours, raw)) = self.disk.as_ref().map(|limits| self.measured.against(limits)) {
            write!(f, ": {:.0}% of the disk's {limit}", 100.0 * ours / raw)?;
        }
        if let Some(latency) = self.measured.latency {
            write!(f, "\n  latency  {}", latency.at(plan.rate))?;
        }
        write!(f, "\n  CPU      {cpu_us_per_message:.2} µs a message")?;
        write!(f, "\n  written  {:.3} bytes for each byte of body", self.measured.written_per_body_byte)?;
        write!(f, "\n  took     {checkpoints} checkpoints")?;
        if purges > 0 {
            let backlog = BinaryBytes(plan.backlog_bytes);
            write!(f, "; the backlog was purged {purges} times, on reaching {backlog}")?;
        }
        Ok(())
    }
}

impl Report for Run {
    fn charts(&self) -> Vec<Chart> {
        let rate = self.disk.as_ref().map(|limits| {
            let (limit, ours, raw) = self.measured.against(limits);
            Chart::new(
                format!("Share of the disk's {limit}, %"),
                [("stowlog", 100.0 * ours / raw), ("disk", 100.0)],
            )
        });
        rate.into_iter().chain(self.measured.latency.map(|latency| latency.chart("Latency"))).collect()
    }
}
