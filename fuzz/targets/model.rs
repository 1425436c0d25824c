//! The input makes the simulator's choices: operations, faults and crashes, checked against its model.
#![no_main]

libfuzzer_sys::fuzz_target!(|choices: &[u8]| {
    stowlog_simulator::run_bytes(choices);
});
