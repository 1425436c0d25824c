//! Runs one embedded peer under one load, and prints one JSON object. `benches/run peers` calls it.
//!
//! ```text
//! stowlog-peers raft-engine|okaywal|fjall DIRECTORY append|both|fill|drain SIZE WRITERS BATCH SECONDS
//! stowlog-peers redb|stowlog-index DIRECTORY
//! ```

mod fjall_log;
mod load;
mod okaywal_log;
mod raft_log;
mod trees;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};

use load::{Load, Workload};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let figures = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["redb", directory] => trees::measure(&mut trees::open_redb(directory.as_ref())?)?,
        ["stowlog-index", directory] => trees::measure(&mut trees::open_stowlog(directory.as_ref())?)?,
        [peer, directory, workload, size, writers, batch, seconds] => {
            let workload = match workload {
                "append" => Workload::Append,
                "both" => Workload::Both,
                "fill" => Workload::Fill,
                "drain" => Workload::Drain,
                _ => bail!("there is no workload called {workload}"),
            };
            let time = Duration::try_from_secs_f64(seconds.parse()?)?;
            let load = Load::new(workload, size.parse()?, writers.parse()?, batch.parse()?, time);
            let directory = Path::new(directory);
            match peer {
                "raft-engine" => load.measure(&raft_log::open(directory, &load)?)?,
                "okaywal" => load.measure(&okaywal_log::open(directory)?)?,
                "fjall" => load.measure(&fjall_log::open(directory, &load)?)?,
                _ => bail!("there is no peer called {peer}"),
            }
        }
        _ => bail!("usage: stowlog-peers PEER DIRECTORY [WORKLOAD SIZE WRITERS BATCH SECONDS]"),
    };
    let fields: Vec<_> = figures.iter().map(|(name, value)| format!("{name:?}:{value}")).collect();
    println!("{{{}}}", fields.join(","));
    Ok(())
}
