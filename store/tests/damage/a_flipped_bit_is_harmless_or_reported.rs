//! No flipped bit leads to a wrong delivery or a silent loss.

use std::collections::BTreeSet;

use stowlog::Error;
use stowlog_disk::{BLOCK_BYTES, Simulation};

use crate::fixture::*;

/// What opening and consuming come to: whether they refused, or how many messages they could not deliver.
fn consume(machine: &Simulation) -> Option<usize> {
    let before = files(machine);
    let received = match open(machine).and_then(|store| receive_all(&store)) {
        Err(Error::IndexDamaged(_)) => receive_all(&open(machine).unwrap()).unwrap(),
        Err(Error::Corrupt(_)) => {
            assert!(files(machine) == before, "a refusal has changed the files");
            return None;
        }
        received => received.unwrap(),
    };
    let mut expected = FIXTURE.live.clone();
    for (name, damaged) in &received.damaged {
        expected.remove(&(*name, damaged.id)).unwrap();
    }
    assert!(received.contents == expected);
    Some(received.damaged.iter().map(|(_, damaged)| damaged.id).collect::<BTreeSet<_>>().len())
}

#[test]
fn in_a_thousand_places() {
    // Most bytes are padding, and most of the rest are bodies, so the flips aim at each kind in turn.
    let (all, mut aims) = (files(&FIXTURE.fork(0)), [const { Vec::new() }; 4]);
    for (name, bytes) in &all {
        for (at, byte) in bytes.iter().enumerate() {
            let is_header = at % BLOCK_BYTES < 64 && bytes[at - at % BLOCK_BYTES..][..16] != [0; 16];
            let kinds = [true, *byte != 0, *byte != 0 && *byte != b'x', is_header];
            aims.iter_mut().zip(kinds).filter(|(_, fits)| *fits).for_each(|(aim, _)| aim.push((name, at)));
        }
    }
    let (mut harmless, mut noticed, mut costly, mut refused) = (0, 0, 0, 0);
    for seed in 0..1000 {
        let (mut random, machine) = (fastrand::Rng::with_seed(seed), FIXTURE.fork(seed));
        let (name, at) = *random.choice(&aims[seed as usize % aims.len()]).unwrap();
        println!("seed {seed}: {name} at {at}");
        machine.flip_bit(name, at as u64 * 8 + random.u64(..8));
        let found = verify(&machine);
        assert!(found.damage.iter().all(|damage| damage.path.ends_with(name)), "{found}");
        match consume(&machine.fork(0)) {
            Some(0) if found.is_sound() => harmless += 1,
            Some(0) => noticed += 1,
            Some(count) => {
                assert!(count == 1 && found.damaged_messages.len() == 1, "{found}");
                costly += 1;
            }
            None => {
                assert!(!found.is_sound());
                refused += 1;
            }
        }
        if !found.is_sound() && seed % 3 == 0 {
            assert!(FIXTURE.check_repaired(&machine, &repair(&machine).unwrap()) <= 1);
        }
    }
    println!(
        "harmless {harmless}, found by verify alone {noticed}, cost one message {costly}, refused {refused}"
    );
    assert!([harmless, noticed, costly, refused].iter().all(|count| *count >= 25));
}

#[test]
fn one_in_a_body_costs_exactly_that_message() {
    for label in ["<cold", "<warm", "<tail"] {
        let mut mail =
            FIXTURE.live.iter().filter(|(key, body)| key.0 == "mail" && body.starts_with(label.as_bytes()));
        let (&(_, id), body) = mail.next().unwrap();
        let (machine, copies) = (FIXTURE.fork(0), find(body));
        copies.iter().for_each(|(name, offset)| machine.flip_bit(name, (offset + 3) * 8));

        let (found, store) = (verify(&machine), open(&machine).unwrap());
        let received = receive_all(&store).unwrap();
        let [("mail", damaged)] = &received.damaged[..] else { panic!("{label}: {found}") };
        assert_eq!((damaged.id, received.contents.len()), (id, FIXTURE.live.len() - 1));
        assert_eq!(store.stats().damaged_messages, 1);
        let (name, start) = copies.iter().find(|(name, _)| damaged.damage.path.ends_with(name)).unwrap();
        let offset = damaged.damage.offset;
        assert!((start - 100..*start).contains(&offset));
        assert!(
            damaged
                .to_string()
                .contains(&format!("queue \"mail\" is damaged: <simulated>/{name} at offset {offset}"))
        );
        assert!(
            found.damaged_messages.iter().map(|found| (found.id, found.damage.offset)).eq([(id, offset)])
        );
    }
}
