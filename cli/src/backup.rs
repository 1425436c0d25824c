//! `stowlog backup`.

use std::path::PathBuf;

use indicatif::HumanBytes;
use stowlog::BackupStats;

use crate::directory::{Directory, byte_progress, print_result};

/// Copy a store, or bring an earlier copy up to date
#[derive(clap::Args)]
#[command(
    after_help = "An interrupted backup leaves the earlier copy good. To restore, use the copy as a store.\n\n\
    Example:\n  stowlog backup stowlog-data /mnt/backups/stowlog"
)]
pub struct Args {
    #[command(flatten)]
    directory: Directory,
    /// A missing or empty directory, or an earlier backup of this store
    target: PathBuf,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<()> {
    let (store, bar) = (args.directory.read()?, byte_progress(Some(0))?);
    let stats = store.backup_with_progress(&args.target, |done_bytes, total_bytes| {
        bar.set_length(total_bytes);
        bar.set_position(done_bytes);
    })?;
    drop(bar);
    print(&stats, json)
}

pub fn print(stats: &BackupStats, json: bool) -> anyhow::Result<()> {
    print_result(json, stats, || {
        format!(
            "Copied {}; {} was there already.",
            HumanBytes(stats.copied_bytes),
            HumanBytes(stats.unchanged_bytes)
        )
    })
}
