//! A small store with compacted, checkpointed and replayed data, and the ways to hurt it and look at it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use stowlog::{
    Bytes, Cursor, DamagedMessage, Error, Message, MessageId, Options, Repair, Result, Store, Verification,
};
use stowlog_disk::{BLOCK_BYTES, Buffer, Simulation};

pub const HEAD: &str = "journal/head";
pub const INDEX: &str = "index/tree";
/// Two queues, then the two subscriptions to the topic `prices`.
pub const CURSORS: [&str; 4] = ["orders", "mail", "fast", "slow"];
const HOUR: Duration = Duration::from_secs(3600);

/// The body of each message that each cursor has.
pub type Contents = BTreeMap<(&'static str, MessageId), Bytes>;

pub struct Fixture {
    machine: Simulation,
    pub live: Contents,
    pub sent: Contents,
}

pub static FIXTURE: LazyLock<Fixture> = LazyLock::new(Fixture::build);

pub fn options() -> Options {
    Options::new().tune(|tuning| {
        let budget = &mut tuning.budget;
        (budget.slab_bytes, budget.window_bytes, budget.recent_bytes) = (32 << 10, 64 << 10, 16 << 10);
        (tuning.segment_bytes, tuning.index_reserve_bytes) = (48 << 10, 16 << 10);
    })
}

pub fn open(machine: &Simulation) -> Result<Store> {
    options().open_on(machine.disk(), machine.runtime())
}

pub fn verify(machine: &Simulation) -> Verification {
    options().verify_on(&machine.disk(), |_, _| {}).unwrap()
}

pub fn repair(machine: &Simulation) -> Result<Repair> {
    options().repair_on(&machine.disk(), &machine.runtime(), |_, _| {})
}

fn cursor(store: &Store, name: &str) -> Option<Cursor> {
    store
        .find_queue(name)
        .map(|queue| queue.cursor().clone())
        .or_else(|| store.find_topic("prices")?.subscription(name))
}

/// The destination that a cursor reads.
fn destination_of(cursor: &str) -> &str {
    if CURSORS[2..].contains(&cursor) { "prices" } else { cursor }
}

impl Fixture {
    fn build() -> Self {
        let mut this = Self { machine: Simulation::new(1), live: Contents::new(), sent: Contents::new() };
        let store = open(&this.machine).unwrap();
        let (later, topic) = (store.queue("later").unwrap(), store.topic("prices").unwrap());
        CURSORS[..2].iter().for_each(|name| drop(store.queue(name).unwrap()));
        CURSORS[2..].iter().for_each(|name| drop(topic.subscribe(name).wait().unwrap()));
        later.send(Message::from("delayed").with_delay(HOUR)).wait().unwrap();
        let (held, mut transaction) = (later.send("held").wait().unwrap().id, store.transaction());
        transaction.ack_id(later.cursor(), held).unwrap();
        transaction.send(&later, "prepared").unwrap();
        transaction.put_metadata("colour", "teal").unwrap();
        transaction.prepare("xid").wait().unwrap();

        this.work(&store, "cold", 12, 5);
        store.compact().wait().unwrap();
        assert!(store.stats().compacted_bytes > 0);
        this.work(&store, "warm", 3, 1);
        store.close().unwrap();
        let store = open(&this.machine).unwrap();
        this.work(&store, "tail", 8, 2);
        // This is long enough for the seal, and too short for a checkpoint.
        this.machine.advance(Duration::from_millis(500));
        assert_eq!(store.stats().checkpoints, 0);
        this.machine.crash();
        drop(store);
        this.machine.restart();
        this
    }

    /// Sends in `rounds` frames, each of which also acknowledges all but one in `keep_one_in` of the last's.
    fn work(&mut self, store: &Store, label: &str, rounds: usize, keep_one_in: u64) {
        let mut unwanted = Vec::new();
        for round in 0..rounds {
            let (mut transaction, mut sends) = (store.transaction(), Vec::new());
            for (name, id) in unwanted.drain(..) {
                transaction.ack_id(&cursor(store, name).unwrap(), id).unwrap();
                self.live.remove(&(name, id));
            }
            for (number, readers) in
                [&CURSORS[..1], &CURSORS[1..2], &CURSORS[2..]].repeat(2).into_iter().enumerate()
            {
                let body =
                    Bytes::from(format!("<{label} {round} {number} {}>", "x".repeat(number * number * 50)));
                let message = Message::new(body.clone()).with_priority(round as u8 % 2);
                let message = message.with_duplicate_key(&format!("{label} {round} {number}"));
                transaction.send(cursor(store, readers[0]).unwrap().destination(), message).unwrap();
                sends.push((readers, body));
            }
            for (sent, (readers, body)) in transaction.commit().wait().unwrap().into_iter().zip(sends) {
                for &name in readers {
                    self.sent.insert((name, sent.id), body.clone());
                    self.live.insert((name, sent.id), body.clone());
                    if sent.id.order() % keep_one_in != 0 || name == "fast" && round % 2 == 0 {
                        unwanted.push((name, sent.id));
                    }
                }
            }
        }
    }

    pub fn fork(&self, seed: u64) -> Simulation {
        self.machine.fork(seed)
    }

    /// Checks that a repaired store is sound, and has lost and repeats no more than the repair says.
    /// Returns how many messages are gone.
    pub fn check_repaired(&self, machine: &Simulation, repair: &Repair) -> usize {
        assert_eq!(verify(machine).damage, [], "after {repair}");
        let store = open(machine).unwrap();
        let found = receive_all(&store).unwrap();
        assert!(found.damaged.is_empty() && found.contents.iter().all(|(key, body)| self.sent[key] == body));
        let gone = self.live.keys().filter(|key| !found.contents.contains_key(key));
        let gone: BTreeSet<_> = gone.map(|(name, id)| (destination_of(name), *id)).collect();
        if repair.lost_writes.is_empty() {
            let lost = repair
                .lost
                .iter()
                .filter(|loss| !["later", "(a transaction)"].contains(&loss.destination.name()));
            let count: u64 = lost.map(|loss| loss.messages).sum();
            assert_eq!(count, gone.len() as u64, "{repair}");
            let mut ids =
                repair.lost.iter().flat_map(|loss| loss.ids.iter().map(|id| (loss.destination.name(), *id)));
            assert!(
                ids.all(|(name, id)| gone.contains(&(name, id)) || !self.sent.keys().any(|key| key.1 == id))
            );
        }
        for name in CURSORS {
            let again: Vec<_> =
                found.contents.keys().filter(|key| key.0 == name && !self.live.contains_key(key)).collect();
            let mut repeats = repair.repeats.iter();
            let warned = repeats
                .find(|repeat| repeat.subscription.as_deref().unwrap_or(repeat.destination.name()) == name);
            assert!(again.len() as u64 <= warned.map_or(0, |repeat| repeat.messages), "{repair}");
            assert!(again.iter().all(|key| found.flagged.contains(key)), "{repair}");
        }
        let new = store.queue("orders").unwrap().send("new").wait().unwrap().id;
        assert!(self.sent.keys().all(|(_, old)| old.order() < new.order()), "an id may be reused");
        gone.len()
    }
}

/// Whether the delayed message and the prepared transaction still do what they were meant to.
pub fn check_hidden_state(machine: &Simulation) {
    let store = open(machine).unwrap();
    let later = store.find_queue("later").unwrap();
    assert_eq!((later.stats().unwrap().held, later.browse().count()), (1, 0));
    store.in_doubt().unwrap().pop().unwrap().commit().wait().unwrap();
    machine.advance(HOUR);
    assert!(later.browse().map(|stored| stored.unwrap().body().clone()).eq(["prepared", "delayed"]));
    assert_eq!(store.metadata("colour").unwrap().unwrap(), b"teal");
}

#[derive(Default)]
pub struct Received {
    pub contents: Contents,
    pub flagged: BTreeSet<(&'static str, MessageId)>,
    pub damaged: Vec<(&'static str, Arc<DamagedMessage>)>,
}

/// All that consumers are given. Nothing is acknowledged.
pub fn receive_all(store: &Store) -> Result<Received> {
    let (mut received, mut held) = (Received::default(), Vec::new());
    for (name, cursor) in CURSORS.into_iter().filter_map(|name| Some((name, cursor(store, name)?))) {
        let (mut consumer, stats, mut bytes) = (cursor.consumer(), cursor.stats()?, 0);
        for _ in 0..stats.messages {
            match consumer.try_recv().transpose().expect("the depth is exact") {
                Ok(delivery) => {
                    bytes += delivery.size() as u64;
                    received.contents.insert((name, delivery.id()), delivery.body().clone());
                    received.flagged.extend(delivery.redelivered().then_some((name, delivery.id())));
                    held.push(delivery);
                }
                Err(Error::Damaged(damaged)) => received.damaged.push((name, damaged)),
                Err(error) => return Err(error),
            }
        }
        assert!(consumer.try_recv()?.is_none() && (bytes == stats.bytes || !received.damaged.is_empty()));
    }
    Ok(received)
}

pub fn read(machine: &Simulation, name: &str) -> Vec<u8> {
    let file = machine.disk().open_file(name).unwrap();
    let mut bytes = Buffer::zeroed(file.len() as usize / BLOCK_BYTES * BLOCK_BYTES);
    file.read_at(&mut bytes, 0).unwrap();
    bytes.to_vec()
}

/// The contents of the journal and the index, by name.
pub fn files(machine: &Simulation) -> BTreeMap<String, Vec<u8>> {
    let list = |directory| {
        machine.disk().list(directory).unwrap().into_iter().map(move |name| format!("{directory}/{name}"))
    };
    ["journal", "index"].into_iter().flat_map(list).map(|name| (name.clone(), read(machine, &name))).collect()
}

/// Each file and offset at which `text` is, in the undamaged store.
pub fn find(text: impl AsRef<[u8]>) -> Vec<(&'static str, u64)> {
    static FILES: LazyLock<BTreeMap<String, Vec<u8>>> = LazyLock::new(|| files(&FIXTURE.fork(0)));
    let (text, mut found) = (text.as_ref(), Vec::new());
    for (name, bytes) in &*FILES {
        let starts = (0..bytes.len()).filter(|at| bytes[*at] == text[0] && bytes[*at..].starts_with(text));
        found.extend(starts.map(|at| (name.as_str(), at as u64)));
    }
    found
}

/// The last copy of the name of the slow subscription that lies in the snapshot.
pub fn in_snapshot() -> (&'static str, u64) {
    let is_noticed = |(name, offset): &(&str, u64)| {
        let machine = FIXTURE.fork(0);
        machine.flip_bit(name, offset * 8);
        *name != INDEX && !verify(&machine).is_sound()
    };
    find("slow").into_iter().rfind(is_noticed).unwrap()
}

pub fn zero_block(machine: &Simulation, name: &str, offset: u64) {
    let start = offset / BLOCK_BYTES as u64 * BLOCK_BYTES as u64;
    machine.disk().open_file(name).unwrap().write_at(&Buffer::zeroed(BLOCK_BYTES), start, true).unwrap();
}

pub fn remove(machine: &Simulation, name: &str) {
    machine.disk().remove(name).unwrap();
    machine.disk().sync_dir(name.split_once('/').unwrap().0).unwrap();
}
