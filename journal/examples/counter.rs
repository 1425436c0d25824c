//! The journal alone: a counter that survives restarts, with a checkpoint to keep the log short.
//!
//! Run it twice: `cargo run -p stowlog-journal --example counter -- /var/tmp/counter`

use stowlog_disk::{Disk, DiskOptions, Runtime};
use stowlog_journal::{Config, Error, Found, Recovery};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let scratch = tempfile::tempdir()?;
    let directory =
        std::env::args_os().nth(1).map_or_else(|| scratch.path().into(), std::path::PathBuf::from);
    let number = |bytes: &[u8]| bytes.try_into().map_or(0, u64::from_le_bytes);

    let mut recovery = Recovery::begin(
        Disk::open(&directory, DiskOptions::default())?,
        Runtime::system(),
        Config::default(),
    )?;
    let mut total = number(recovery.anchor());
    recovery.replay(|found| match found {
        Found::Record(record, _) => {
            total += number(record.value());
            Ok(())
        }
        Found::DamagedValue(_, _, damage) | Found::Gap(damage) => Err(Error::Corrupt(damage)),
    })?;
    let journal = recovery.finish()?;
    println!("recovered a total of {total}");

    // All that came before the cut is summed up in the anchor, so its segments can be reused.
    for passed in journal.checkpoint(journal.cut()?, &total.to_le_bytes())? {
        journal.pool().retire(passed);
    }

    // These are in flight together, and share a few writes.
    let commits: Vec<_> = (1..=1000u64)
        .map(|step| journal.append(&[(b"add", &step.to_le_bytes())]))
        .collect::<Result<_, _>>()?;
    commits.into_iter().try_for_each(|commit| commit.wait())?;
    println!("added 1 to 1000");
    Ok(journal.close()?)
}
