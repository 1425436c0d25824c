//! `stowlog export`.

use std::io::{self, IsTerminal};

use std::path::PathBuf;

use anyhow::{Context, ensure};
use indicatif::{HumanCount, ProgressBar};
use stowlog::TransferStats;

use crate::directory::{Directory, byte_progress, explain, print_result};
use crate::system;

/// Write everything in a store as JSON Lines
#[derive(clap::Args)]
#[command(after_help = "It changes nothing, and works on a crashed store.\n\n\
    Example:\n  stowlog export stowlog-data | gzip > store.jsonl.gz")]
pub struct Args {
    #[command(flatten)]
    directory: Directory,
    /// Where to write, instead of stdout
    file: Option<PathBuf>,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<()> {
    let (store, path) = (args.directory.read()?, args.file.filter(|path| path.as_os_str() != "-"));
    let file = match &path {
        // The messages are as private here as they are in the store.
        Some(path) => {
            system::create_private(path).with_context(|| format!("cannot create {}", path.display()))?
        }
        // The standard handle would search each write for its last line feed, and split it there.
        None => system::as_file(io::stdout())?,
    };
    let bar = if file.is_terminal() { ProgressBar::hidden() } else { byte_progress(None)? };
    let stats = store.export(bar.wrap_write(&file)).map_err(explain)?;
    drop(bar);
    if path.is_some() {
        file.metadata()?.is_file().then(|| file.sync_all()).transpose()?;
        print("Exported", &stats, json)?;
    }
    ensure!(stats.damaged == 0, "{} damaged messages were left out; all else was exported", stats.damaged);
    Ok(())
}

pub fn print(verb: &str, stats: &TransferStats, json: bool) -> anyhow::Result<()> {
    print_result(json, stats, || {
        format!(
            "{verb} messages: {}; destinations: {}.",
            HumanCount(stats.messages),
            HumanCount(stats.destinations)
        )
    })
}
