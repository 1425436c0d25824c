//! `stowlog stat`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use indicatif::{HumanBytes, HumanCount, HumanDuration};
use stowlog::{Backlog, StoreReport};
use tabwriter::TabWriter;

use crate::directory::{Directory, label, print_result};
use crate::remote::Remote;

/// The list of what holds the disk has no more destinations than this.
const MAX_HOLDERS: usize = 20;

/// Show each destination's backlog, the transactions in doubt, and what holds the disk
#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing, and works on a crashed store.\n\nExamples:\n  stowlog stat stowlog-data\n  \
    stowlog stat --http 127.0.0.1:8161"
)]
pub struct Args {
    /// The store's directory, unless a broker is using it
    #[arg(value_name = "DIR", required_unless_present = "http", conflicts_with = "remote")]
    path: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<()> {
    let report = match args.path {
        Some(path) => Directory { path }.read()?.report()?,
        None => args.remote.client()?.report(None)?,
    };
    print(&report, json)
}

pub fn print(report: &StoreReport, json: bool) -> anyhow::Result<()> {
    if json {
        return print_result(json, report, String::new);
    }
    let mut out = TabWriter::new(Vec::new());
    destinations(&mut out, report)?;
    in_doubt(&mut out, report)?;
    disk(&mut out, report)?;
    Ok(io::stdout().write_all(&out.into_inner()?)?)
}

fn subscriber_label(name: &str) -> String {
    if name.is_empty() { "  (temporary)".into() } else { format!("  {}", name.escape_debug()) }
}

fn destinations(out: &mut impl Write, report: &StoreReport) -> io::Result<()> {
    if report.destinations.is_empty() {
        return writeln!(out, "There are no queues or topics.");
    }
    let columns = |backlog: &Backlog| {
        let age = |sent_ms| {
            HumanDuration(Duration::from_millis(report.time_ms.saturating_sub(sent_ms))).to_string()
        };
        let (messages, bytes) = (HumanCount(backlog.messages), HumanBytes(backlog.bytes));
        let oldest = backlog.oldest_ms.map_or("-".into(), age);
        format!("{messages}\t{bytes}\t{oldest}\t{}\t{}", backlog.consumers, HumanCount(backlog.in_flight))
    };
    writeln!(out, "DESTINATION\tMESSAGES\tBYTES\tOLDEST\tCONSUMERS\tIN FLIGHT\tDELAYED")?;
    for destination in &report.destinations {
        let name = label(&destination.name, destination.topic);
        writeln!(out, "{name}\t{}\t{}", columns(&destination.backlog), HumanCount(destination.delayed))?;
        for subscriber in &destination.subscribers {
            writeln!(out, "{}\t{}\t-", subscriber_label(&subscriber.name), columns(&subscriber.backlog))?;
        }
    }
    Ok(())
}

fn in_doubt(out: &mut impl Write, report: &StoreReport) -> io::Result<()> {
    if !report.in_doubt.is_empty() {
        writeln!(out, "\nIN DOUBT\tSENDS\tOTHER STEPS\tBYTES")?;
    }
    report.in_doubt.iter().try_for_each(|found| {
        writeln!(
            out,
            "{}\t{}\t{}\t{}",
            found.xid,
            found.sends,
            found.other_steps,
            HumanBytes(found.live_bytes)
        )
    })
}

fn disk(out: &mut impl Write, report: &StoreReport) -> io::Result<()> {
    let mut holders: Vec<_> = report.destinations.iter().filter(|found| found.live_bytes > 0).collect();
    holders.sort_by_key(|found| std::cmp::Reverse(found.live_bytes + found.reclaimable_bytes));
    if !holders.is_empty() {
        writeln!(out, "\nHOLDING THE DISK (estimates)\tLIVE\tRECLAIMABLE\tNOTE")?;
    }
    let mut row = |name: String, live, reclaimable, (noted, note): (u64, &str)| {
        let note = if noted > 0 { format!("{} {note}", HumanBytes(noted)) } else { "-".into() };
        writeln!(out, "{name}\t{}\t{}\t{note}", HumanBytes(live), HumanBytes(reclaimable))
    };
    for found in holders.iter().take(MAX_HOLDERS) {
        let note = (found.retained_bytes, "is consumed, and retained");
        row(label(&found.name, found.topic), found.live_bytes, found.reclaimable_bytes, note)?;
        for subscriber in found.subscribers.iter().filter(|subscriber| subscriber.live_bytes > 0) {
            let note = (subscriber.exclusive_bytes, "is kept for it alone");
            row(
                subscriber_label(&subscriber.name),
                subscriber.live_bytes,
                subscriber.reclaimable_bytes,
                note,
            )?;
        }
    }
    if holders.len() > MAX_HOLDERS {
        writeln!(out, "and {} smaller ones, which --json lists", holders.len() - MAX_HOLDERS)?;
    }
    let disk = &report.disk;
    let parts = [
        disk.total_bytes,
        disk.live_bytes,
        disk.reclaimable_bytes,
        disk.spare_bytes,
        disk.index_bytes,
        disk.spill_bytes,
    ];
    let parts = parts.map(|bytes| HumanBytes(bytes).to_string()).join("\t");
    writeln!(out, "\nDISK\tLIVE\tRECLAIMABLE\tSPARE\tINDEX\tSPILL\n{parts}")
}
