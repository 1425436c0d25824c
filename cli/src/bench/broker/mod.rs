//! `bench broker`: a STOMP load that treats every broker alike.

mod consumer;
mod producer;
mod report;

use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::value_parser;
use serde::Serialize;
use stowlog_broker::client::Client;
use stowlog_broker::{Config, Server};
use stowlog_disk::{Disk, DiskOptions, IoMode};

use super::bodies::{self, Bodies};
use super::usage::Meter;
use super::{MAX_IN_FLIGHT, MAX_PRODUCERS, Scratch, join};
use consumer::Consumer;
use report::Run;

/// A body starts with its producer's number and its own.
const STAMP_BYTES: usize = 8;
/// Frames gather until there are this many bytes, or until the client has to wait.
const FLUSH_BYTES: usize = 16 << 10;
/// A broker that makes no progress for this long has failed.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_IN_FLIGHT_BYTES: u64 = 4 << 30;
/// A timed run also ends after this much, so that a fast broker cannot fill its disk.
const MAX_TIMED_BYTES: u64 = 2 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// The broker's STOMP address [default: a stowlog broker started for this run, on loopback]
    #[arg(long, value_name = "ADDR")]
    broker: Option<String>,
    /// What to do with the messages
    #[arg(long, value_enum, default_value_t = Workload::Both)]
    workload: Workload,
    /// The size of each body, at least 8 bytes
    #[arg(long, value_name = "BYTES", default_value = "1KiB", value_parser = bodies::parse_size)]
    size: usize,
    /// How many connections send
    #[arg(long, visible_alias = "connections", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_PRODUCERS))]
    producers: u32,
    /// How many unanswered receipts each connection allows
    #[arg(long, visible_alias = "window", value_name = "N", default_value_t = 256)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_IN_FLIGHT))]
    in_flight: u32,
    /// Move this many messages. Without it, sending ends after --seconds or 2GiB
    #[arg(long, value_name = "N", required_if_eq("workload", "receive"))]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    count: Option<u32>,
    /// Offer this many messages a second, and count each one's latency from when it was due
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    rate: Option<u64>,
    /// A queue or topic that nothing else uses
    #[arg(long, value_name = "DEST", default_value = "/queue/stowlog-bench")]
    destination: String,
    /// Send to DEST.0, DEST.1 and so on in turn, and subscribe to DEST.*
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=100_000))]
    destinations: u32,
    /// Add a header to each message. `persistent:true` is there unless this replaces it
    #[arg(long = "header", short = 'H', value_name = "NAME:VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// Add a header that counts from 0 to 9 and starts again, such as `priority`
    #[arg(long, value_name = "NAME")]
    cycle: Option<String>,
    /// Send in transactions of this many messages, and ask for a receipt only on each commit
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_IN_FLIGHT))]
    transaction: Option<u32>,
    /// How many subscriptions the consumer opens. Each one on a topic gets every message
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=2000))]
    subscriptions: u32,
    /// Add a header to each SUBSCRIBE. In the value, {} stands for the subscription's number
    #[arg(long = "subscribe-header", value_name = "NAME:VALUE", value_parser = parse_header)]
    subscribe_headers: Vec<(String, String)>,
    /// How many unacknowledged messages each subscription allows
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u16).range(1..=32_767))]
    prefetch: u16,
    /// The consumer's client id, which durable subscriptions need
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Log in as this user, with the password in $STOWLOG_PASSWORD
    #[arg(long, value_name = "NAME", requires = "broker")]
    user: Option<String>,
    /// Use TLS, and trust the certificates in this PEM file
    #[arg(long, value_name = "FILE", requires = "broker")]
    tls_ca: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Workload {
    /// Send with receipts, and leave the messages in the broker
    #[value(alias = "append")]
    Send,
    /// Send, while one connection receives, checks and acknowledges each message
    Both,
    /// Send first, and time only the receiving
    Drain,
    /// Receive --count messages that an earlier `send` with the same options left
    Receive,
}

/// What the connections of one run share.
struct Load<'a> {
    args: &'a Args,
    address: &'a str,
    bodies: Bodies,
    time: Duration,
}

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

    /// The client, and a second handle on its socket for time-outs.
    fn connect(&self, client_id: Option<String>) -> anyhow::Result<(Client, TcpStream)> {
        let mut login = crate::endpoint::login(self.args.user.as_deref(), self.args.tls_ca.clone())?;
        login.client_id = client_id;
        let socket = TcpStream::connect(self.address).context("cannot connect")?;
        let client = Client::over(socket.try_clone()?, self.address, &login)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok((client, socket))
    }
}

impl Args {
    /// Which value the cycling header has in a message.
    fn phase(&self, sequence: u32) -> u32 {
        if self.cycle.is_some() { sequence % 10 } else { 0 }
    }
}

fn parse_header(text: &str) -> anyhow::Result<(String, String)> {
    let (name, value) = text.split_once(':').context("it must be NAME:VALUE")?;
    Ok((name.into(), value.into()))
}
