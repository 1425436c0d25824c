//! Any run of operations gives what a `BTreeMap` gives, and held snapshots never change.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stowlog_disk::Disk;
use stowlog_index::{Config, Error, MAX_KEY_BYTES, MAX_VALUE_BYTES, Tree};

use crate::support::*;

const KEYS: u32 = 600;

#[derive(Clone, Debug)]
enum Change {
    Put {
        first: u32,
        count: u32,
        length: usize,
    },
    Delete {
        first: u32,
        count: usize,
        step: usize,
    },
    DeleteRange(u32, u32),
    /// Of each hundred keys, this many get a value of up to `length` bytes, and this many are removed.
    Sorted {
        seed: u64,
        puts: u8,
        deletes: u8,
        length: usize,
    },
}

#[derive(Clone, Debug)]
enum Ending {
    Abort,
    Commit,
    Hold,
    Shrink,
    Reopen,
}

/// Long shared prefixes make for few keys to a branch, and so for a tall tree.
fn long_key(number: u32) -> Vec<u8> {
    let prefix_bytes = [0, MAX_KEY_BYTES - 4, 300, 20][(number / 150 % 4) as usize];
    if number == 0 { Vec::new() } else { [&vec![b'k'; prefix_bytes][..], &key(number)].concat() }
}

fn change() -> impl Strategy<Value = Change> {
    let put = |count, length| {
        (0..KEYS, 1..count, length).prop_map(|(first, count, length)| Change::Put { first, count, length })
    };
    prop_oneof![
        3 => put(100u32, 0..=1030usize),
        2 => put(40, 0..=20),
        1 => put(4, 1000..=MAX_VALUE_BYTES),
        2 => (0..KEYS, 1..60usize, 1..4usize).prop_map(|(first, count, step)| Change::Delete { first, count, step }),
        1 => (0..KEYS, 0..KEYS).prop_map(|(from, to)| Change::DeleteRange(from, to)),
        3 => (any::<u64>(), prop::sample::select(vec![0, 3, 30, 90]), 0..=100u8, 0..1100usize)
            .prop_map(|(seed, puts, deletes, length)| Change::Sorted { seed, puts, deletes, length }),
    ]
}

fn transactions() -> impl Strategy<Value = Vec<(Vec<(Change, u32)>, Ending)>> {
    let endings = vec![Ending::Abort, Ending::Commit, Ending::Hold, Ending::Shrink, Ending::Reopen];
    let changes = prop::collection::vec((change(), 0..KEYS), 0..10);
    prop::collection::vec((changes, prop::sample::select(endings)), 1..16)
}

fn apply(transaction: &mut stowlog_index::Transaction, model: &mut Model, change: Change) {
    match change {
        Change::Put { first, count, length } => {
            for number in first..first + count {
                let mut value = (number as usize * length).to_le_bytes().repeat(length.div_ceil(8));
                value.truncate(length);
                transaction.put(&long_key(number), &value).unwrap();
                model.insert(long_key(number), value);
            }
        }
        Change::Delete { first, count, step } => {
            for key in (first..).step_by(step).take(count).map(long_key) {
                transaction.delete(&key).unwrap();
                model.remove(&key);
            }
        }
        Change::DeleteRange(from, to) => {
            let range = long_key(from)..long_key(to);
            transaction.delete_range(&range.start, &range.end).unwrap();
            model.retain(|key, _| !range.contains(key));
        }
        Change::Sorted { seed, puts, deletes, length } => {
            let (mut random, mut changes) = (fastrand::Rng::with_seed(seed), BTreeMap::new());
            for key in (0..KEYS).map(long_key) {
                if random.u8(..100) < puts {
                    changes.insert(key, Some(vec![random.u8(..); random.usize(..=length)]));
                } else if random.u8(..100) < deletes {
                    changes.insert(key, None);
                }
            }
            transaction
                .apply_sorted(changes.iter().map(|(key, value)| (&key[..], value.as_deref())), drop)
                .unwrap();
            model.retain(|key, _| !changes.contains_key(key));
            model.extend(changes.into_iter().filter_map(|(key, value)| Some((key, value?))));
        }
    }
}

fn first_from(model: &Model, from: &[u8]) -> Option<(Bytes, Bytes)> {
    model.range(from.to_vec()..).next().map(|(key, value)| (key.clone().into(), value.clone().into()))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn with_aborts_snapshots_and_reopening(transactions in transactions(), spill: bool) {
        let config = || if spill { tiny() } else { Config::default() };
        let disk = Disk::memory();
        let mut tree = Tree::create(&disk, NAME, config()).unwrap();
        let (mut committed, mut held) = (Model::new(), VecDeque::new());
        for (generation, (changes, ending)) in (1..).zip(transactions) {
            let (mut transaction, mut model) = (tree.begin(), committed.clone());
            let mut probes = Vec::new();
            for (change, probe) in changes {
                apply(&mut transaction, &mut model, change);
                let probe = long_key(probe);
                assert_eq!(transaction.get(&probe).unwrap().as_deref(), model.get(&probe).map(Vec::as_slice));
                assert_eq!(transaction.seek(&probe).unwrap(), first_from(&model, &probe));
                probes.push(probe);
            }
            if let Some(to) = probes.last() {
                let mut expected = model.range(..to.clone());
                let check = |key: &[u8], value: &[u8]| {
                    assert!(expected.next().is_some_and(|entry| entry.0 == key && entry.1 == value));
                    Ok::<_, Error>(())
                };
                transaction.visit_below(to, check).unwrap();
                assert!(expected.next().is_none());
            }
            if let Ending::Abort = ending {
                drop(transaction);
            } else {
                transaction.commit(version(generation)).unwrap();
                committed = model;
            }
            match ending {
                Ending::Hold => {
                    held.truncate(2);
                    held.push_front((tree.snapshot(), committed.clone()));
                }
                Ending::Shrink => drop(tree.shrink(0).unwrap()),
                Ending::Reopen => {
                    held.clear();
                    tree = Tree::open(&disk, NAME, config(), version(generation)).unwrap();
                }
                Ending::Abort | Ending::Commit => {}
            }
            tree.verify().unwrap();
            for (snapshot, model) in held.iter().chain([&(tree.snapshot(), committed.clone())]) {
                assert!(contents(snapshot).unwrap() == *model);
                for pair in probes.windows(2).take(2) {
                    let (from, to) = (&pair[0], &pair[1]);
                    assert_eq!(snapshot.get(from).unwrap().as_deref(), model.get(from).map(Vec::as_slice));
                    assert_eq!(snapshot.seek(from).unwrap(), first_from(model, from));
                    let keys = snapshot.range(from, Some(to)).map(|entry| entry.unwrap().0);
                    assert!(keys.eq(model.keys().filter(|key| (from..to).contains(key)).cloned()));
                }
            }
        }
    }
}

#[test]
fn up_to_the_limits_and_no_further() {
    let mut tree = create(&Disk::memory());
    let (key, value) = ([1; MAX_KEY_BYTES + 1], vec![2; MAX_VALUE_BYTES + 1]);
    let changes = |transaction: &mut stowlog_index::Transaction| {
        assert!(matches!(transaction.put(&key, b""), Err(Error::TooLarge { what: "key", .. })));
        assert!(matches!(transaction.put(b"", &value), Err(Error::TooLarge { what: "value", .. })));
        transaction.put(&key[1..], &value[1..])
    };
    commit(&mut tree, changes).unwrap();
    tree.verify().unwrap();
    assert!(contents(&tree.snapshot()).unwrap() == Model::from([(key[1..].to_vec(), value[1..].to_vec())]));
}
