//! `bench store`: one workload on the library, beside the raw limits of the same disk.

mod producer;
mod report;
mod workloads;

use std::time::Duration;

use clap::value_parser;
use serde::Serialize;
use stowlog_disk::{Disk, IoMode};

use super::{MAX_IN_FLIGHT, MAX_PRODUCERS, Scratch, bodies, disk};
pub use report::{Measured, Run};
pub use workloads::measure;

/// What pipelined producers keep in flight between them, unless told otherwise.
const PIPELINE_BYTES: usize = 16 << 20;
const PIPELINE_MESSAGES: std::ops::RangeInclusive<usize> = 4..=65_536;
const DEFAULT_BACKLOG_BYTES: u64 = 2 << 30;
/// The simulated disk is in memory.
const SLOW_BACKLOG_BYTES: u64 = 1 << 30;
const MAX_RAW_TIME: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// What to do with the messages
    #[arg(long, value_enum, default_value_t = Workload::Append)]
    workload: Workload,
    /// The size of each body
    #[arg(long, value_name = "BYTES", default_value = "1KiB", value_parser = bodies::parse_size)]
    size: usize,
    /// How many threads send
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_PRODUCERS))]
    producers: u32,
    /// How many unconfirmed sends each producer allows; 1 waits for each [default: about 16MiB in all]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_IN_FLIGHT))]
    in_flight: Option<u32>,
    /// Offer this many messages a second, and count each one's latency from when it was due
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    rate: Option<u64>,
    /// At this backlog `append` purges the queue, and the other workloads stop sending [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = stowlog_broker::parse_size)]
    backlog: Option<u64>,
    /// The store's memory budget [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = stowlog_broker::parse_size)]
    memory: Option<u64>,
    /// Use a simulated disk of 200 MB/s, whose syncs take 5 ms
    #[arg(long)]
    slow_disk: bool,
    /// Leave out the raw limits of the disk
    #[arg(long)]
    no_raw: bool,
    /// Leave unread messages among the traffic, which gives compaction work
    #[arg(long, hide = true)]
    stragglers: bool,
    /// Switch checkpoints and compaction off, to show what they cost
    #[arg(long, hide = true)]
    no_upkeep: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// Send with no consumer, so that a backlog grows
    #[value(alias = "send")]
    Append,
    /// Send, receive and acknowledge at once
    Both,
    /// Receive and acknowledge a backlog, from a cold cache
    Drain,
}

/// One measurement. The fields are those of [`Args`].
#[derive(Clone, Copy, Serialize)]
pub struct Plan {
    pub workload: Workload,
    pub size: usize,
    pub producers: u32,
    pub in_flight: u32,
    pub rate: Option<u64>,
    pub backlog_bytes: u64,
    #[serde(skip)]
    memory_bytes: Option<u64>,
    #[serde(skip)]
    time: Duration,
    #[serde(skip)]
    stragglers: bool,
    #[serde(skip)]
    upkeep: bool,
}

impl Plan {
    pub fn new(
        workload: Workload,
        size: usize,
        producers: u32,
        in_flight: Option<u32>,
        time: Duration,
    ) -> Self {
        let pipeline = (PIPELINE_BYTES / size).clamp(*PIPELINE_MESSAGES.start(), *PIPELINE_MESSAGES.end());
        Self {
            workload,
            size,
            producers,
            in_flight: in_flight.unwrap_or((pipeline as u32 / producers).max(2)),
            rate: None,
            backlog_bytes: DEFAULT_BACKLOG_BYTES,
            memory_bytes: None,
            time,
            stragglers: false,
            upkeep: true,
        }
    }

    pub fn at_rate(self, rate: u64) -> Self {
        Self { rate: Some(rate), ..self }
    }
}

pub fn run(args: &Args, scratch: &Scratch, io: IoMode, time: Duration) -> anyhow::Result<Run> {
    let plan = Plan {
        rate: args.rate,
        backlog_bytes: args.backlog.unwrap_or(DEFAULT_BACKLOG_BYTES),
        memory_bytes: args.memory,
        stragglers: args.stragglers,
        upkeep: !args.no_upkeep,
        ..Plan::new(args.workload, args.size, args.producers, args.in_flight, time)
    };
    if args.slow_disk {
        return on_slow_disk(plan);
    }
    let limits = (!args.no_raw).then(|| disk::survey(scratch, io, raw_plan(time))).transpose()?;
    Ok(Run::new(scratch.with_disk(io, |disk| measure(disk, plan))?, limits))
}

/// Shows whether group commit fills the bandwidth of a disk whose syncs are slow.
pub fn on_slow_disk(plan: Plan) -> anyhow::Result<Run> {
    let slow = || Disk::slow_memory(Duration::from_millis(5), 200_000_000);
    let limits = disk::measure(&slow(), raw_plan(plan.time))?;
    let plan = Plan { backlog_bytes: plan.backlog_bytes.min(SLOW_BACKLOG_BYTES), ..plan };
    Ok(Run::new(measure(&slow(), plan)?, Some(limits)))
}

/// The four raw measurements together take about as long as the workload.
fn raw_plan(time: Duration) -> disk::Plan {
    disk::Plan::fastest((time / 4).min(MAX_RAW_TIME))
}
