//! The processor's share of each hot path, on a disk in memory.

use criterion::{BatchSize, Criterion, Throughput};
use stowlog::{Bytes, Queue, Store};
use stowlog_disk::{Disk, Runtime};
use stowlog_journal::{Config, Journal};

const MESSAGES: usize = 20_000;
static BODY: [u8; 1024] = [b'x'; 1024];

fn append(journal: &mut Journal, body: &[u8]) {
    let commits = (0..MESSAGES).map(|number| journal.append(&[(&number.to_le_bytes(), body)]).unwrap());
    commits.reduce(|_, later| later).unwrap().wait().unwrap();
}

fn send(queue: &Queue, body: &'static [u8]) {
    (1..MESSAGES).for_each(|_| drop(queue.send(Bytes::from_static(body))));
    queue.send(body).wait().unwrap();
}

fn receive_and_acknowledge(queue: &mut Queue) {
    let mut consumer = queue.consumer();
    (1..MESSAGES).for_each(|_| drop(consumer.recv().unwrap().ack()));
    consumer.recv().unwrap().ack().wait().unwrap();
}

fn send_frames(body: &[u8]) -> Vec<u8> {
    let head = "SEND\ndestination:/queue/orders\npersistent:true\nreceipt:123456\ncontent-length:";
    [format!("{head}{}\n\n", body.len()).as_bytes(), body, b"\0"].concat().repeat(MESSAGES)
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let journal = || Journal::open(Disk::memory(), Runtime::system(), Config::default(), |_, _| {}).unwrap();
    let queue = || Store::in_memory().unwrap().queue("bench").unwrap();
    for body in [&BODY[..100], &BODY] {
        let mut group = criterion.benchmark_group(format!("{} bytes", body.len()));
        group.throughput(Throughput::Elements(MESSAGES as u64));
        group.bench_function("journal append", |bencher| {
            bencher.iter_batched_ref(journal, |journal| append(journal, body), BatchSize::PerIteration);
        });
        group.bench_function("store send", |bencher| {
            bencher.iter_batched_ref(queue, |queue| send(queue, body), BatchSize::PerIteration);
        });
        group.bench_function("store receive and acknowledge", |bencher| {
            let filled = || {
                let queue = queue();
                send(&queue, body);
                queue
            };
            bencher.iter_batched_ref(filled, receive_and_acknowledge, BatchSize::PerIteration);
        });
        let frames = send_frames(body);
        group.bench_function("STOMP parse", |bencher| {
            bencher.iter(|| assert_eq!(stowlog_broker::fuzzing::count_frames(&frames), MESSAGES));
        });
        group.finish();
    }
    criterion.final_summary();
}
