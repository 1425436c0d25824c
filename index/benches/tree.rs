//! The processor's share of the tree's work, on a disk in memory.

use std::hint::black_box;

use criterion::{BatchSize, Criterion, Throughput};
use stowlog_disk::Disk;
use stowlog_index::{Config, Tree, Version};

const ENTRIES: u64 = 100_000;
const PREFIXES: u64 = 10_000;

fn key(prefix: u64, sequence: u64) -> [u8; 16] {
    (u128::from(prefix) << 64 | u128::from(sequence)).to_be_bytes()
}

fn put_and_commit(mut tree: Tree, keys: &[[u8; 16]]) -> Tree {
    let mut transaction = tree.begin();
    keys.iter().for_each(|key| transaction.put(key, &[0; 24]).unwrap());
    transaction.commit(Version::default()).unwrap();
    tree
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let mut group = criterion.benchmark_group("tree");
    group.throughput(Throughput::Elements(ENTRIES));

    let empty = || Tree::create(&Disk::memory(), "tree", Config::default()).unwrap();
    let per_prefix = ENTRIES / PREFIXES;
    let round = |round: u64| -> Vec<_> {
        (0..ENTRIES).map(|entry| key(entry / per_prefix, round * per_prefix + entry % per_prefix)).collect()
    };
    let (sorted, appended) = (round(0), round(1));
    let mut shuffled = sorted.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);

    let cases = [
        ("put sorted", &[][..], &sorted),
        ("put shuffled", &[], &shuffled),
        ("append to prefixes", &sorted, &appended),
    ];
    for (name, before, keys) in cases {
        group.bench_function(name, |bencher| {
            let start = || put_and_commit(empty(), before);
            bencher.iter_batched(start, |tree| put_and_commit(tree, keys), BatchSize::PerIteration);
        });
    }
    let snapshot = put_and_commit(empty(), &sorted).snapshot();
    group.bench_function("get shuffled", |bencher| {
        bencher.iter(|| shuffled.iter().for_each(|key| drop(black_box(snapshot.get(key)))));
    });
    group.bench_function("scan", |bencher| bencher.iter(|| snapshot.range(&[], None).map(black_box).count()));
    group.finish();
    criterion.final_summary();
}
