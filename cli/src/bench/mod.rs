//! `stowlog bench`: measures in a temporary directory, which it then removes.

mod bodies;
mod broker;
mod disk;
mod latency;
mod overview;
mod page;
mod producers;
mod report;
mod scratch;
mod store;
mod usage;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use stowlog_disk::IoMode;

use self::report::Report;
use self::scratch::Scratch;
use crate::directory::print_result;

const MAX_SECONDS: f64 = 3600.0;

/// Measure what this disk can do, and how close stowlog gets
#[derive(clap::Args)]
#[command(after_help = "With no command, it takes about 30 seconds to measure a little of everything.\n\n\
    Examples:\n  stowlog bench --dir /mnt/data --html report.html\n  \
    stowlog bench store --producers 16 --in-flight 1\n  \
    stowlog bench store --size 100 --batch 1000 --workload both\n  \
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
    /// How to do I/O: auto, uring, threads or portable. With no command, auto measures both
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

pub fn run(args: Args, json: bool) -> anyhow::Result<()> {
    let Args { target, dir, seconds, io, html } = args;
    if let Some(path) = &html {
        // Fail before measuring if the file cannot be written, but keep an earlier report until the end.
        File::options().create(true).append(true).open(path).with_context(|| cannot_write(path))?;
    }
    let (scratch, time) = (Scratch::new(&dir)?, seconds.unwrap_or(Duration::from_secs(2)));
    let directory = dir.canonicalize()?;
    let html = html.as_deref().map(|path| (path, &*directory));
    match target {
        None => show(&overview::run(&scratch, io, seconds.unwrap_or(overview::STEP_TIME))?, json, html),
        Some(Target::Disk(args)) => show(&disk::run(&args, &scratch, io, time)?, json, html),
        Some(Target::Store(args)) => show(&store::run(&args, &scratch, io, time)?, json, html),
        Some(Target::Broker(args)) => show(&broker::run(&args, &scratch, io, time)?, json, html),
    }
}

/// `html` is the page to write, and the directory that was measured.
fn show(report: &impl Report, json: bool, html: Option<(&Path, &Path)>) -> anyhow::Result<()> {
    let printed = print_result(json, report, || {
        report
            .warnings()
            .iter()
            .fold(report.to_string(), |text, warning| format!("{text}\nwarning: {warning}"))
    });
    if let Some((path, directory)) = html {
        std::fs::write(path, page::render(report, directory)).with_context(|| cannot_write(path))?;
    }
    printed
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn parse_seconds(text: &str) -> anyhow::Result<Duration> {
    let seconds: f64 = text.trim().trim_end_matches('s').parse()?;
    ensure!(seconds > 0.0 && seconds <= MAX_SECONDS, "it must be more than 0 and at most {MAX_SECONDS}");
    Ok(Duration::from_secs_f64(seconds))
}
