//! Times one feature of the store at one depth, for `benches/run features`.
//!
//! `stowlog-features` lists the features. `stowlog-features NAME MESSAGES DIRECTORY` makes a store in the
//! directory, and prints the nanoseconds that a message took.

mod features;
mod trial;

use anyhow::{Context, bail};

use features::FEATURES;
use trial::Trial;

fn main() -> anyhow::Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => FEATURES.iter().for_each(|(name, work, _)| println!("{name}\t{work}")),
        [name, messages, directory] => {
            let (.., run) = FEATURES.iter().find(|(found, ..)| found == name).context("no such feature")?;
            let mut trial = Trial::open(directory, messages.parse()?)?;
            run(&mut trial)?;
            println!("{:.0}", trial.finish()?);
        }
        _ => bail!("usage: stowlog-features [NAME MESSAGES DIRECTORY]"),
    }
    Ok(())
}
