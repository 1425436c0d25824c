//! `stowlog repair`.

use serde_json::{Value, json};
use stowlog::{Options, Repair};

use crate::directory::{Directory, print_result};
use crate::verify::{self, destination, place, with_progress};

/// Salvage all that is intact in a damaged store
#[derive(clap::Args)]
#[command(
    after_help = "The damaged files and the report are kept in DIR/damaged. It is safe to interrupt and run again.\n\
    Exit codes: 0 sound or repaired, even with losses; 1 failed; 2 wrong usage.\n\n\
    Example:\n  stowlog repair stowlog-data --dry-run"
)]
pub struct Args {
    #[command(flatten)]
    directory: Directory,
    /// Report what would be lost, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<()> {
    let options = Options::new().read_only(args.dry_run);
    let repair = with_progress(|progress| options.repair(&args.directory.path, progress))?;
    print_result(json, &to_json(&repair), || match (&repair.originals, repair.kept_messages) {
        _ if repair.found.is_sound() => "No damage; nothing to repair.".into(),
        (None, kept) => format!("{repair}Messages that a repair would keep: {kept}. Nothing was changed."),
        (Some(originals), kept) => {
            format!("{repair}Repaired. Messages kept: {kept}. The originals are in {}.", originals.display())
        }
    })
}

fn to_json(repair: &Repair) -> Value {
    let lost = repair.lost.iter().map(|loss| {
        let ids = Value::from_iter(loss.ids.iter().map(ToString::to_string));
        json!({ "destination": destination(&loss.destination), "messages": loss.messages, "ids": ids })
    });
    let repeats = repair.repeats.iter().map(|repeat| {
        json!({ "destination": destination(&repeat.destination), "subscription": repeat.subscription, "messages": repeat.messages })
    });
    json!({
        "found": verify::to_json(&repair.found),
        "kept_messages": repair.kept_messages,
        "lost": Value::from_iter(lost),
        "lost_writes": Value::from_iter(repair.lost_writes.iter().map(place)),
        "repeats": Value::from_iter(repeats),
        "renamed": repair.renamed,
        "originals": repair.originals.as_ref().map(|path| path.to_string_lossy()),
    })
}
