//! `stowlog verify`.

use anyhow::bail;
use indicatif::HumanBytes;
use serde_json::{Value, json};
use stowlog::{Address, Damage, Options, Verification};

use crate::directory::{Directory, byte_progress, explain, print_result};

/// Check every checksum in a store, and the index against the journal
#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing. Exit codes: 0 sound, 1 damaged or not checked, 2 wrong usage.\n\n\
    Example:\n  stowlog verify stowlog-data"
)]
pub struct Args {
    #[command(flatten)]
    directory: Directory,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<()> {
    let found = with_progress(|progress| Options::new().verify(&args.directory.path, progress))?;
    let printed = print_result(json, &to_json(&found), || {
        let verdict = if found.is_sound() {
            "no damage".into()
        } else {
            format!("damaged places: {}", found.damage.len())
        };
        format!("{found}Checked {}; {verdict}.", HumanBytes(found.checked_bytes))
    });
    // A closed pipe must not hide the verdict.
    if !found.is_sound() {
        bail!("the store is damaged; `stowlog repair --dry-run` tells what a repair would lose");
    }
    printed
}

/// Runs a check, with a bar on a terminal.
pub fn with_progress<T>(check: impl FnOnce(&dyn Fn(u64, u64)) -> stowlog::Result<T>) -> anyhow::Result<T> {
    let bar = byte_progress(Some(0))?;
    let show = |done_bytes, total_bytes| {
        bar.set_length(total_bytes);
        bar.set_position(done_bytes);
    };
    check(&show).map_err(explain)
}

pub fn destination(address: &Address) -> String {
    format!("/{}/{}", if address.is_topic() { "topic" } else { "queue" }, address.name())
}

pub fn place(damage: &Damage) -> Value {
    json!({ "file": damage.path.to_string_lossy(), "offset": damage.offset, "cause": damage.cause })
}

pub fn to_json(found: &Verification) -> Value {
    let messages = found.damaged_messages.iter().map(|message| {
        json!({ "destination": destination(&message.destination), "id": message.id.to_string(), "damage": place(&message.damage) })
    });
    json!({
        "sound": found.is_sound(),
        "checked_bytes": found.checked_bytes,
        "damage": Value::from_iter(found.damage.iter().map(place)),
        "damaged_messages": Value::from_iter(messages),
    })
}
