//! A configuration file loads, or is refused with a message that names it.
#![no_main]

use std::io::Write;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    if let Err(error) = stowlog_broker::Config::load(file.path()) {
        assert!(error.to_string().contains(&*file.path().to_string_lossy()));
    }
});
