//! Runs one embedded peer under one load, and prints one JSON object. `benches/run store` calls it.

mod fjall_log;
mod load;
mod okaywal_log;
mod raft_log;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};

use load::{Load, Workload};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [peer, directory, workload, size, writers, batch, seconds] = &arguments[..] else {
        bail!("usage: stowlog-peers PEER DIRECTORY append|both|fill|drain SIZE WRITERS BATCH SECONDS");
    };
    let workload = match workload.as_str() {
        "append" => Workload::Append,
        "both" => Workload::Both,
        "fill" => Workload::Fill,
        "drain" => Workload::Drain,
        _ => bail!("there is no workload called {workload}"),
    };
    let (directory, time) = (Path::new(directory), Duration::try_from_secs_f64(seconds.parse()?)?);
    let load = Load::new(workload, size.parse()?, writers.parse()?, batch.parse()?, time);
    match peer.as_str() {
        "raft-engine" => load.measure(&raft_log::open(directory, &load)?),
        "okaywal" => load.measure(&okaywal_log::open(directory)?),
        "fjall" => load.measure(&fjall_log::open(directory, &load)?),
        _ => bail!("there is no peer called {peer}"),
    }
}
