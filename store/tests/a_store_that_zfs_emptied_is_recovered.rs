//! Release 0.1 took the 128 KiB alignment that ZFS reports for its index's page size, which 16-bit offsets cannot
//! hold. It then wrote a snapshot of empty keys, with good checksums. The fixture is such a store of three messages.

use std::fs;

use stowlog::{Error, Options, Result};

#[test]
fn it_is_reported_as_damaged_and_a_repair_finds_its_messages() -> Result<()> {
    let (directory, options) = (tempfile::tempdir()?, Options::new());
    let journal = directory.path().join("journal");
    fs::create_dir(&journal)?;
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1-on-zfs/journal"))?
    {
        let file = file?;
        fs::copy(file.path(), journal.join(file.file_name()))?;
    }
    assert!(matches!(options.open(&directory), Err(Error::Corrupt(_))));
    assert!(!options.verify(&directory, |_, _| {})?.is_sound());

    options.repair(&directory, |_, _| {})?;
    let queue = options.open(&directory)?.queues().pop().expect("the messages have a queue");
    queue.send("four").wait()?;
    let bodies: Result<Vec<_>> = queue.browse().map(|stored| Ok(stored?.body().clone())).collect();
    assert_eq!(bodies?, ["one", "two", "three", "four"]);
    Ok(())
}
