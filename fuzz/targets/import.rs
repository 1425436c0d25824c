//! An import is refused whole, or makes a sound store.
#![no_main]

use stowlog::{Error, IoMode, Options};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The temporary directory may be on a disk, whose syncs would take most of the time.
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let options = Options::new().memory(4 << 20).max_disk(8 << 20).io(IoMode::Threads);
    match options.import(&directory, bytes) {
        Ok(_) => assert_eq!(options.verify(&directory, |_, _| {}).unwrap().damage, []),
        Err(Error::BadLine { .. }) => assert_eq!(directory.path().read_dir().unwrap().count(), 0),
        Err(error) => panic!("the error names no line: {error}"),
    }
});
