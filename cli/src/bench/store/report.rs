//! The figures of one workload, and their share of the raw limit.

use std::fmt;

use indicatif::BinaryBytes;
use serde::Serialize;

use super::plan::{Plan, Workload};
use crate::bench::disk::Limits;
use crate::bench::latency::Latency;
use crate::bench::report::{Chart, MIB, Report, Section, grouped};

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
    /// The limit of the disk that bounds this workload, and the share of it that stowlog reached.
    pub fn share_of(&self, limits: &Limits) -> (String, f64) {
        let bandwidth = self.bytes_per_second / limits.durable_bytes_per_second();
        // A blocking writer can send once for each sync at best, however many writers share the sync.
        let syncs = self.messages_per_second
            / f64::from(self.plan.batch)
            / (f64::from(self.plan.producers) * limits.synced_writes_per_second);
        match self.plan {
            Plan { workload: Workload::Drain, .. } => {
                ("read bandwidth".into(), self.bytes_per_second / limits.read_bytes_per_second)
            }
            Plan { in_flight: 1, producers: 1, .. } if syncs > bandwidth => {
                ("synced-write rate".into(), syncs)
            }
            Plan { in_flight: 1, producers, .. } if syncs > bandwidth => {
                (format!("synced-write rate x {producers} writers"), syncs)
            }
            _ => ("durable bandwidth".into(), bandwidth),
        }
    }

    pub fn rate(&self) -> String {
        format!("{} messages a second", grouped(self.messages_per_second))
    }
}

/// A warning if stowlog seems to have beaten the disk by more than noise explains.
pub fn excess(share: f64) -> Option<String> {
    let cause = "the disk was faster during the workload than when it was measured alone";
    (share > 1.1).then(|| format!("the runs disagree: a share of {:.0}% means that {cause}", 100.0 * share))
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = BinaryBytes(self.size as u64).to_string().replace(".00", "");
        let size = if self.batch > 1 { format!("{size} in batches of {}", self.batch) } else { size };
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
        let ratio = disk.as_ref().map(|limits| measured.share_of(limits).1);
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
        if let Some((limit, share)) = self.disk.as_ref().map(|limits| self.measured.share_of(limits)) {
            write!(f, ": {:.0}% of the disk's {limit}", 100.0 * share)?;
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
    fn sections(&self) -> Vec<Section> {
        let Self { measured, disk, .. } = self;
        let (figures, title) = (vec![(measured.rate(), measured.plan.to_string())], "What stowlog does");
        let mut ours = Section { title, figures, ..Section::default() };
        if let Some((limit, share)) = disk.as_ref().map(|limits| measured.share_of(limits)) {
            ours.title = "How close stowlog gets";
            ours.figures.push((format!("{:.0}%", 100.0 * share), format!("of the disk's {limit}")));
            ours.charts.push(Chart::shares("Share of the disk's limit", [(limit, share)]));
        }
        ours.charts.extend(measured.latency.map(|latency| latency.chart("Latency of a send")));
        disk.iter().flat_map(Limits::sections).chain([ours]).collect()
    }

    fn warnings(&self) -> Vec<String> {
        self.disk.iter().flat_map(Limits::warnings).chain(self.ratio_to_disk.and_then(excess)).collect()
    }
}
