//! `stowlog bench`: measures in a temporary directory, which it then removes.

mod disk;
mod latency;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Serialize;
use stowlog_disk::{Disk, DiskOptions, IoMode, Ring};

const MAX_SECONDS: f64 = 3600.0;

/// Measure how fast this machine can store data
#[derive(clap::Args)]
pub struct Args {
    /// What to measure
    #[arg(value_enum, default_value_t = Target::Disk)]
    target: Target,
    /// A directory on the disk to measure
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// The size of each large read and write, a multiple of 4KiB [default: 8MiB]
    #[arg(long, value_name = "BYTES", value_parser = stowlog_broker::parse_size)]
    size: Option<u64>,
    /// How many large reads or writes run at once [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=Ring::MAX_DEPTH as i64))]
    in_flight: Option<u32>,
    /// How long each measurement runs
    #[arg(long, value_name = "N", default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,
    /// How to do I/O: auto, uring or threads
    #[arg(long, value_name = "MODE", default_value_t)]
    io: IoMode,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    /// The raw limits of the disk, through the store's own I/O layer
    Disk,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<()> {
    let scratch = tempfile::TempDir::with_prefix_in("stowlog-bench-", &args.dir)
        .with_context(|| format!("cannot create a temporary directory in {}", args.dir.display()))?;
    let disk = Disk::open(scratch.path(), DiskOptions { io: args.io, read_only: false })?;
    match args.target {
        Target::Disk => {
            let default = disk::Plan::fastest(args.seconds);
            let plan = disk::Plan {
                transfer_bytes: args.size.unwrap_or(default.transfer_bytes),
                in_flight: args.in_flight.unwrap_or(default.in_flight),
                ..default
            };
            print(&disk::measure(&disk, plan)?, json)
        }
    }
}

fn print(report: &(impl Display + Serialize), json: bool) -> anyhow::Result<()> {
    let text = if json { serde_json::to_string(report)? } else { report.to_string() };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn parse_seconds(text: &str) -> anyhow::Result<Duration> {
    let seconds: f64 = text.trim().trim_end_matches('s').parse()?;
    ensure!(seconds > 0.0 && seconds <= MAX_SECONDS, "it must be more than 0 and at most {MAX_SECONDS}");
    Ok(Duration::from_secs_f64(seconds))
}
