//! Neither crashes nor a long-held snapshot make the file keep growing.

use stowlog_disk::{Disk, Simulation};
use stowlog_index::Tree;

use crate::support::*;

#[test]
fn over_a_hundred_crashes() {
    let simulation = Simulation::new(0);
    let mut tree = create(&simulation.disk());
    (0..2).for_each(|round| fill(&mut tree, 0..100, &[round; 900]).unwrap());
    let settled_bytes = tree.stats().file_bytes;
    for crash in 0..100 {
        simulation.crash_after(1 + crash);
        while fill(&mut tree, 0..100, &[crash as u8; 900]).is_ok() {}
        simulation.restart();
        tree = Tree::open_latest(&simulation.disk(), NAME, tiny()).unwrap();
        tree.verify().unwrap();
        assert!(tree.stats().file_bytes <= settled_bytes + 20 * PAGE_BYTES);
    }
    assert!(tree.version().unwrap().generation > 20);
}

#[test]
fn while_a_snapshot_is_held() {
    let mut tree = create(&Disk::memory());
    fill(&mut tree, 0..400, &[0; 900]).unwrap();
    let held = tree.snapshot();
    (1..30).for_each(|round| fill(&mut tree, 0..400, &[round; 900]).unwrap());
    assert!(tree.stats().file_bytes < 4 * tree.stats().used_bytes);
    assert!(contents(&held).unwrap().into_values().eq(vec![vec![0; 900]; 400]));
}
