//! `stowlog compact`.

use std::time::Duration;

use indicatif::{HumanBytes, ProgressBar};
use serde_json::json;

use crate::directory::{Directory, print_result};

/// Reclaim now all the space that is worth reclaiming
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stowlog compact stowlog-data")]
pub struct Args {
    #[command(flatten)]
    directory: Directory,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<()> {
    let total_bytes = || anyhow::Ok(args.directory.read()?.report()?.disk.total_bytes);
    let spinner = ProgressBar::new_spinner().with_message("compacting");
    spinner.enable_steady_tick(Duration::from_millis(100));
    let (before, store) = (total_bytes()?, args.directory.write()?);
    store.compact().wait()?;
    let copied = store.stats().compacted_bytes;
    // Closing gives the spare segments back.
    store.close()?;
    let after = total_bytes()?;
    spinner.finish_and_clear();
    print_result(
        json,
        &json!({ "before_bytes": before, "after_bytes": after, "copied_bytes": copied }),
        || {
            let [before, after, copied] = [before, after, copied].map(HumanBytes);
            format!("The store took {before} and takes {after}. {copied} of live messages was moved.")
        },
    )
}
