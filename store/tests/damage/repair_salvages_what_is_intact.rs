//! Whatever is damaged, a repair keeps the rest, and says what is gone.

use std::collections::BTreeSet;

use stowlog::{Message, MessageId, Repair};
use stowlog_disk::{BLOCK_BYTES, Faults, Simulation};

use crate::fixture::*;

/// Returns the repaired machine, the report, and how many messages are gone.
fn repaired(hurt: impl FnOnce(&Simulation)) -> (Simulation, Repair, usize) {
    let machine = FIXTURE.fork(0);
    hurt(&machine);
    let before = files(&machine);
    let dry_run =
        options().read_only(true).repair_on(&machine.disk(), &machine.runtime(), |_, _| {}).unwrap();
    assert!(
        files(&machine) == before && machine.disk().list("damaged").is_err() && dry_run.originals.is_none()
    );

    let repair = repair(&machine).unwrap();
    assert_eq!(repair.to_string(), dry_run.to_string());
    for (name, bytes) in before.iter().filter(|(name, _)| *name != INDEX) {
        if repair.found.damage.iter().any(|damage| damage.path.ends_with(name)) {
            assert!(read(&machine, &name.replace("journal", "damaged/1")) == *bytes);
        }
    }
    let gone = FIXTURE.check_repaired(&machine.fork(1), &repair);
    (machine, repair, gone)
}

fn assert_loses_nothing(hurt: impl FnOnce(&Simulation)) -> Repair {
    let (machine, repair, gone) = repaired(hurt);
    assert!(
        !repair.found.is_sound() && gone == 0 && repair.lost.is_empty() && repair.renamed.is_empty(),
        "{repair}"
    );
    check_hidden_state(&machine);
    repair
}

/// How many live messages have their only copy in this file.
fn only_in(file: &str) -> usize {
    let bodies: BTreeSet<_> = FIXTURE.live.values().collect();
    bodies.into_iter().filter(|body| find(body).iter().all(|(name, _)| *name == file)).count()
}

/// The messages of every queue and subscription, whatever their names.
fn ids_anywhere(machine: &Simulation) -> BTreeSet<MessageId> {
    let store = open(machine).unwrap();
    let mut cursors: Vec<_> = store.queues().iter().map(|queue| queue.cursor().clone()).collect();
    cursors.extend(store.topics().iter().flat_map(|topic| topic.subscriptions()));
    cursors.iter().flat_map(|cursor| cursor.browse()).map(|stored| stored.unwrap().id()).collect()
}

#[test]
fn a_sound_store_is_left_alone() {
    let machine = FIXTURE.fork(0);
    assert!(repair(&machine).unwrap().originals.is_none());
    assert!(files(&machine) == files(&FIXTURE.fork(0)));
}

#[test]
fn the_head_the_index_or_the_snapshot_alone_costs_nothing() {
    let (snapshot, offset) = in_snapshot();
    let (tail, in_frame) = find("<tail 7 0")[0];
    let repairs = [
        assert_loses_nothing(|machine| remove(machine, HEAD)),
        assert_loses_nothing(|machine| zero_block(machine, HEAD, 0)),
        assert_loses_nothing(|machine| (0..4).for_each(|page| zero_block(machine, INDEX, page * 4096))),
        assert_loses_nothing(|machine| zero_block(machine, snapshot, offset)),
        assert_loses_nothing(|machine| remove(machine, snapshot)),
        assert_loses_nothing(|machine| machine.flip_bit(tail, (in_frame / 4096 * 4096 + 5) * 8)),
    ];
    assert!(repairs.iter().all(|repair| repair.lost_writes.is_empty() && repair.repeats.is_empty()));
}

#[test]
fn the_headers_of_segments_cost_nothing() {
    let segments: Vec<_> =
        ["<warm 1 0", "<tail 0 0", "<tail 7 0"].iter().map(|body| find(body)[0].0).collect();
    segments.iter().for_each(|name| drop(assert_loses_nothing(|machine| zero_block(machine, name, 0))));
    assert_loses_nothing(|machine| segments.iter().for_each(|name| zero_block(machine, name, 0)));
    assert_loses_nothing(|machine| {
        remove(machine, HEAD);
        zero_block(machine, segments[2], 0);
    });
}

#[test]
fn with_both_copies_of_the_checkpoint_lost_messages_repeat_but_none_is_lost() {
    let snapshot = in_snapshot().0;
    let duplicate_key = find("warm 1 1").into_iter().find(|(name, _)| *name == snapshot).unwrap();
    for (name, offset) in [duplicate_key, (snapshot, 0), (HEAD, 0)] {
        let repair = assert_loses_nothing(|machine| {
            remove(machine, INDEX);
            if name == HEAD { remove(machine, HEAD) } else { machine.flip_bit(name, offset * 8) }
        });
        assert!(!repair.repeats.is_empty() && !repair.lost_writes.is_empty());
    }
}

#[test]
fn messages_whose_queue_has_lost_its_name_get_another() {
    let machine = FIXTURE.fork(0);
    [INDEX, in_snapshot().0].into_iter().for_each(|name| remove(&machine, name));
    assert!(!repair(&machine).unwrap().renamed.is_empty());
    let found = ids_anywhere(&machine);
    assert!(FIXTURE.live.keys().all(|(_, id)| found.contains(id)));
}

#[test]
fn a_missing_segment_costs_its_own_messages() {
    for (name, _) in [find("<warm 1 0")[0], find("<tail 7 0")[0]] {
        let (_, repair, gone) = repaired(|machine| remove(machine, name));
        assert!(gone > 0 && gone == only_in(name), "{repair}");
    }
}

#[test]
fn a_damaged_key_costs_one_message_of_its_frame_which_can_be_sent_again() {
    let (name, offset) = find("<warm 1 3")[0];
    let key_byte =
        read(&FIXTURE.fork(0), name)[..offset as usize].iter().rposition(|byte| *byte == b'>').unwrap()
            as u64;
    let (machine, repair, gone) =
        repaired(|machine| (key_byte + 1..offset).for_each(|at| machine.flip_bit(name, at * 8)));
    let (&(_, id), _) = FIXTURE.live.iter().find(|(_, body)| body.starts_with(b"<warm 1 3")).unwrap();
    assert_eq!((gone, &repair.lost[0].ids[..], repair.lost_writes.len()), (1, &[id][..], 0));

    let orders = open(&machine).unwrap().queue("orders").unwrap();
    let is_duplicate = |key| orders.send(Message::from("").with_duplicate_key(key)).wait().unwrap().duplicate;
    assert!(!is_duplicate("warm 1 3") && is_duplicate("warm 1 0"));
}

#[test]
fn any_blocks_and_files_can_be_lost_together() {
    // Nothing after them vouches for the newest segment and its seal, so their loss cannot be told.
    let (newest, last_message) = find("<tail 7 5")[0];
    let (all, mut blocks) = (files(&FIXTURE.fork(0)), Vec::new());
    for (name, bytes) in &all {
        let end = if name == newest { last_message as usize } else { bytes.len() };
        let used = (0..end).step_by(BLOCK_BYTES).filter(|at| bytes[*at..][..16] != [0; 16]);
        blocks.extend(used.map(|at| (name.as_str(), at as u64)));
    }
    let copies: Vec<_> =
        FIXTURE.live.iter().map(|((_, id), body)| (id, body.len() as u64, find(body))).collect();
    for seed in 0..blocks.len() + 50 {
        let (mut random, machine) = (fastrand::Rng::with_seed(seed as u64), FIXTURE.fork(0));
        let several = || (0..5).map(|_| blocks[random.usize(..blocks.len())]).collect();
        let hit: Vec<_> = blocks.get(seed).map_or_else(several, |block| vec![*block]);
        let removed = hit.get(4).map(|(name, _)| *name).filter(|name| *name != newest);
        println!("seed {seed}: zeroing {hit:?}, removing {removed:?}");
        hit.iter().for_each(|(name, offset)| zero_block(&machine, name, *offset));
        removed.into_iter().for_each(|name| remove(&machine, name));

        let repair = repair(&machine).unwrap();
        let found = ids_anywhere(&machine);
        for (id, bytes, copies) in copies.iter().filter(|(id, ..)| !found.contains(id)) {
            let is_hit = |&(name, at): &(&str, u64)| {
                let near = at.saturating_sub(BLOCK_BYTES as u64 + 100)..at + bytes;
                removed == Some(name) || hit.iter().any(|block| block.0 == name && near.contains(&block.1))
            };
            assert!(copies.iter().any(is_hit), "{id} was intact: {repair}");
        }
        FIXTURE.check_repaired(&machine, &repair);
    }
}

#[test]
fn a_read_that_fails_once_loses_nothing() {
    for seed in 0..10 {
        let machine = FIXTURE.fork(seed);
        zero_block(&machine, HEAD, 0);
        machine.set_faults(Faults { read_error: 0.02, short_transfer: 0.1, ..Faults::default() });
        repair(&machine).ok();
        machine.set_faults(Faults::default());
        assert_eq!(FIXTURE.check_repaired(&machine, &repair(&machine).unwrap()), 0);
    }
}
