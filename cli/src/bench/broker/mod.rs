//! `bench broker`: a STOMP load that treats every broker alike.

mod consumer;
mod load;
mod producer;
mod report;

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use stowlog_broker::{Config, Server};
use stowlog_disk::{Disk, DiskOptions, IoMode};

use super::bodies::Bodies;
use super::producers::join;
use super::scratch::Scratch;
use super::usage::Meter;
use consumer::Consumer;
pub use load::Args;
use load::{Load, MAX_IN_FLIGHT_BYTES, STAMP_BYTES, Workload};
use report::Run;

pub fn run(args: &Args, scratch: &Scratch, io: IoMode, time: Duration) -> anyhow::Result<Run> {
    ensure!(args.size >= STAMP_BYTES, "--size must be at least {STAMP_BYTES} bytes");
    ensure!(
        u64::from(args.producers) * u64::from(args.in_flight) * args.size as u64 <= MAX_IN_FLIGHT_BYTES,
        "--size times --in-flight times --producers must be at most {}GiB",
        MAX_IN_FLIGHT_BYTES >> 30
    );
    let bodies = Bodies::new(args.size - STAMP_BYTES);
    if let Some(address) = &args.broker {
        return Load { args, address, bodies, time }.measure().with_context(|| address.clone());
    }
    ensure!(
        args.workload != Workload::Receive,
        "a new broker has nothing to receive: use `drain`, or --broker"
    );
    let directory = scratch.directory()?;
    let data = directory.path().to_owned();
    let max_disk = Some(Disk::open(&data, DiskOptions { io, read_only: false })?.available_bytes()? / 2);
    let (stomp, http) = ("127.0.0.1:0".into(), "off".into());
    let server = Server::open(Config { data, stomp, http, io, max_disk, ..Config::default() })?;
    let (address, (stop, stopped)) = (&server.address().to_string(), tokio::sync::oneshot::channel::<()>());
    thread::scope(|scope| {
        let serving = scope.spawn(|| server.run_until(stopped));
        let run = Load { args, address, bodies, time }.measure();
        drop(stop);
        join(serving)?;
        run
    })
}

impl Load<'_> {
    fn measure(&self) -> anyhow::Result<Run> {
        let (workload, expected) = (self.args.workload, &AtomicU64::new(u64::MAX));
        let consume = |messages| {
            expected.store(messages, Ordering::Relaxed);
            let consumer = Consumer::connect(self)?;
            let meter = Meter::start();
            consumer.subscribe(false)?.receive(expected).map(|received| (received, meter.stop()))
        };
        if workload == Workload::Receive {
            let messages = self.args.count.unwrap_or_default().into();
            let (received, usage) = consume(messages)?;
            return Ok(Run::new(self, messages, received, None, &usage));
        }
        let connections = (0..self.args.producers).map(|_| self.connect(None)).collect::<Result<_, _>>()?;
        if workload == Workload::Drain {
            let messages = producer::send(self, connections)?.messages;
            let (received, usage) = consume(messages)?;
            return Ok(Run::new(self, messages, received, None, &usage));
        }
        let consumer = (workload == Workload::Both).then(|| Consumer::connect(self)?.subscribe(true));
        let (consumer, meter) = (consumer.transpose()?, Meter::start());
        thread::scope(|scope| {
            let receiving = consumer.map(|consumer| scope.spawn(|| consumer.receive(expected)));
            let sent = producer::send(self, connections);
            expected.store(sent.as_ref().map_or(0, |sent| sent.messages), Ordering::Relaxed);
            let (sent, received) = (sent?, receiving.map_or(Ok(0), join)?);
            Ok(Run::new(self, sent.messages, received, Some(sent), &meter.stop()))
        })
    }
}
