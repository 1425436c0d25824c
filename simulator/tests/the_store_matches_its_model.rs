//! Every feature, mixed with every fault.

use stowlog_simulator::{Choices, Tally, fill_and_drain, run, run_bytes};

#[test]
fn through_crashes_errors_full_disks_and_lost_indexes() {
    let mut total = Tally::default();
    (0..16).for_each(|seed| total.add(run(Choices::from_seed(seed))));
    let counts = [
        total.crashes_in_recovery,
        total.refused_as_full,
        total.deliveries,
        total.compacted_bytes,
        total.rebuilds,
    ];
    assert!(total.crashes > 500 && counts.iter().all(|count| *count > 0), "{total:?}");
}

#[test]
fn consumers_alone_empty_a_full_store() {
    let messages: u64 = (0..6).map(|seed| fill_and_drain(Choices::from_seed(seed))).sum();
    assert!(messages > 1000, "{messages}");
}

#[test]
fn a_seed_replays_exactly() {
    let [first, second] =
        [(); 2].map(|()| format!("{:?}", (run(Choices::from_seed(99)), run_bytes(b"any bytes will do"))));
    assert_eq!(first, second);
}
