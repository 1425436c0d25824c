//! Keeps a durable count of words across runs: `cargo run --example tally -- DIRECTORY WORD...`

use std::io::ErrorKind;
use std::path::PathBuf;

use stowlog_disk::{Disk, DiskOptions};
use stowlog_index::{Config, Error, Tree};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let directory = PathBuf::from(arguments.next().ok_or("usage: tally DIRECTORY WORD...")?);
    let disk = Disk::open(&directory, DiskOptions::default())?;
    disk.lock()?;
    let mut tree = match Tree::open_latest(&disk, "tally", Config::default()) {
        Err(Error::Io(error)) if error.kind() == ErrorKind::NotFound => {
            Tree::create(&disk, "tally", Config::default())?
        }
        tree => tree?,
    };

    let mut version = tree.version().unwrap_or_default();
    version.generation += 1;
    let mut transaction = tree.begin();
    for word in arguments {
        let count = transaction.get(word.as_encoded_bytes())?.map_or(Ok(0), |count| decode(&count))?;
        transaction.put(word.as_encoded_bytes(), &(count + 1).to_le_bytes())?;
    }
    transaction.commit(version)?;

    for entry in tree.snapshot().range(b"", None) {
        let (word, count) = entry?;
        println!("{:6} {}", decode(&count)?, String::from_utf8_lossy(&word));
    }
    Ok(())
}

fn decode(count: &[u8]) -> Result<u64, std::array::TryFromSliceError> {
    count.try_into().map(u64::from_le_bytes)
}
