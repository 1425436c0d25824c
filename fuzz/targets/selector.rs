//! Message selectors, parsed and then evaluated.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| stowlog_broker::fuzzing::selector(bytes));
