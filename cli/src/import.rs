//! `stowlog import`.

use std::fs::File;
use std::io::{self, BufReader};

use std::path::PathBuf;

use anyhow::Context;
use stowlog::Options;

use crate::directory::{Directory, byte_progress, explain};

const INPUT_BYTES: usize = 256 << 10;

/// Add the JSON Lines of an export to a store, which is created if need be
#[derive(clap::Args)]
#[command(
    after_help = "It imports every line or none.\n\nExample:\n  zcat store.jsonl.gz | stowlog import new-data"
)]
pub struct Args {
    #[command(flatten)]
    directory: Directory,
    /// What to read, instead of stdin
    file: Option<PathBuf>,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<()> {
    let file = match args.file.filter(|path| path.as_os_str() != "-") {
        Some(path) => File::open(&path).with_context(|| format!("cannot open {}", path.display()))?,
        None => crate::system::as_file(io::stdin())?,
    };
    let metadata = file.metadata()?;
    let bar = byte_progress(metadata.is_file().then_some(metadata.len()))?;
    let input = BufReader::with_capacity(INPUT_BYTES, bar.wrap_read(file));
    let stats = Options::new().import(&args.directory.path, input).map_err(explain)?;
    drop(bar);
    crate::export::print("Imported", &stats, json)
}
