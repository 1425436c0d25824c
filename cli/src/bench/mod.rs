//! `stowlog bench`: measures in a temporary directory, which it then removes.

mod bodies;
mod broker;
mod disk;
mod html;
mod latency;
mod overview;
mod schedule;
mod scratch;
mod store;
mod usage;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Serialize;
use stowlog_disk::IoMode;

use scratch::Scratch;

const MAX_SECONDS: f64 = 3600.0;
const MAX_PRODUCERS: i64 = 4096;
const MAX_IN_FLIGHT: i64 = 1 << 20;
const MIB: f64 = (1 << 20) as f64;

/// Measure what this disk can do, and how close stowlog gets
#[derive(clap::Args)]
#[command(after_help = "With no command, it takes about 30 seconds to measure a little of everything.\n\n\
    Examples:\n  stowlog bench --dir /mnt/data --html report.html\n  \
    stowlog bench store --producers 16 --in-flight 1\n  \
    stowlog bench broker --workload both --rate 20000")]
pub struct Args {
    #[command(subcommand)]
    target: Option<Target>,
    /// A directory on the disk to measure. Nothing that is in it is touched
    #[arg(long, global = true, default_value = ".")]
    dir: PathBuf,
    /// How long each measurement runs [default: 2, or 0.7 with no command]
    #[arg(long, global = true, value_name = "N", value_parser = parse_seconds)]
    seconds: Option<Duration>,
    /// How to do I/O: auto, uring or threads. With no command, auto measures both
    #[arg(long, global = true, value_name = "MODE", default_value_t)]
    io: IoMode,
    /// Also write a self-contained report with plots
    #[arg(long, global = true, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Target {
    /// The raw limits of the disk, through the store's own I/O layer
    Disk(disk::Args),
    /// One workload on the library, beside the raw limits
    Store(store::Args),
    /// One workload on any STOMP broker
    Broker(Box<broker::Args>),
}

/// The result of a benchmark: text for a terminal, an object for a script, and plots for a page.
trait Report: Display + Serialize {
    fn charts(&self) -> Vec<html::Chart>;
}

pub fn run(args: Args, json: bool) -> anyhow::Result<()> {
    let Args { target, dir, seconds, io, html } = args;
    if let Some(path) = &html {
        // Found out now, and not after the measuring. An earlier report stays until then.
        File::options().create(true).append(true).open(path).with_context(|| cannot_write(path))?;
    }
    let (scratch, time) = (Scratch::new(&dir)?, seconds.unwrap_or(Duration::from_secs(2)));
    let output = Output { json, html };
    match target {
        None => output.show(&overview::run(&scratch, io, seconds.unwrap_or(overview::STEP_TIME))?),
        Some(Target::Disk(args)) => output.show(&disk::run(&args, &scratch, io, time)?),
        Some(Target::Store(args)) => output.show(&store::run(&args, &scratch, io, time)?),
        Some(Target::Broker(args)) => output.show(&broker::run(&args, &scratch, io, time)?),
    }
}

struct Output {
    json: bool,
    html: Option<PathBuf>,
}

impl Output {
    fn show(&self, report: &impl Report) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string(report)? } else { report.to_string() };
        let printed = writeln!(io::stdout(), "{text}");
        if let Some(path) = &self.html {
            std::fs::write(path, html::page(&report.to_string(), &report.charts()))
                .with_context(|| cannot_write(path))?;
        }
        Ok(printed?)
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn parse_seconds(text: &str) -> anyhow::Result<Duration> {
    let seconds: f64 = text.trim().trim_end_matches('s').parse()?;
    ensure!(seconds > 0.0 && seconds <= MAX_SECONDS, "it must be more than 0 and at most {MAX_SECONDS}");
    Ok(Duration::from_secs_f64(seconds))
}

/// A whole number with its thousands marked.
fn grouped(number: f64) -> String {
    indicatif::HumanCount(number.round() as u64).to_string()
}

/// Waits for a thread, and passes its panic on.
fn join<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
