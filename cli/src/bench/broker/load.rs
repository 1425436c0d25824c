//! The options of `bench broker`, and what the connections of one run share.

use std::net::TcpStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::value_parser;
use stowlog_broker::client::Client;

use crate::bench::bodies::{self, Bodies};
use crate::bench::producers::{MAX_IN_FLIGHT, MAX_PRODUCERS};

/// A body starts with its producer's number and its own.
pub const STAMP_BYTES: usize = 8;
/// Frames gather until there are this many bytes, or until the client has to wait.
pub const FLUSH_BYTES: usize = 16 << 10;
/// A broker that makes no progress for this long has failed.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);
pub const MAX_IN_FLIGHT_BYTES: u64 = 4 << 30;
/// A timed run also ends after this much, so that a fast broker cannot fill its disk.
pub const MAX_TIMED_BYTES: u64 = 2 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// The broker's STOMP address [default: a stowlog broker started for this run, on loopback]
    #[arg(long, value_name = "ADDR")]
    pub broker: Option<String>,
    /// What to do with the messages
    #[arg(long, value_enum, default_value_t = Workload::Both)]
    pub workload: Workload,
    /// The size of each body, at least 8 bytes
    #[arg(long, value_name = "BYTES", default_value = "1KiB", value_parser = bodies::parse_size)]
    pub size: usize,
    /// How many connections send
    #[arg(long, visible_alias = "connections", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_PRODUCERS))]
    pub producers: u32,
    /// How many unanswered receipts each connection allows
    #[arg(long, visible_alias = "window", value_name = "N", default_value_t = 256)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_IN_FLIGHT))]
    pub in_flight: u32,
    /// Move this many messages. Without it, sending ends after --seconds or 2GiB
    #[arg(long, value_name = "N", required_if_eq("workload", "receive"))]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub count: Option<u32>,
    /// Offer this many messages a second, and count each one's latency from when it was due
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub rate: Option<u64>,
    /// A queue or topic that nothing else uses
    #[arg(long, value_name = "DEST", default_value = "/queue/stowlog-bench")]
    pub destination: String,
    /// Send to DEST.0, DEST.1 and so on in turn, and subscribe to DEST.*
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=100_000))]
    pub destinations: u32,
    /// Add a header to each message. `persistent:true` is there unless this replaces it
    #[arg(long = "header", short = 'H', value_name = "NAME:VALUE", value_parser = crate::send::header)]
    pub headers: Vec<(String, String)>,
    /// Add a header that counts from 0 to 9 and starts again, such as `priority`
    #[arg(long, value_name = "NAME")]
    pub cycle: Option<String>,
    /// Send in transactions of this many messages, and ask for a receipt only on each commit
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_IN_FLIGHT))]
    pub transaction: Option<u32>,
    /// How many subscriptions the consumer opens. Each one on a topic gets every message
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=2000))]
    pub subscriptions: u32,
    /// Add a header to each SUBSCRIBE. In the value, {} stands for the subscription's number
    #[arg(long = "subscribe-header", value_name = "NAME:VALUE", value_parser = crate::send::header)]
    pub subscribe_headers: Vec<(String, String)>,
    /// How many unacknowledged messages each subscription allows
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u16).range(1..=32_767))]
    pub prefetch: u16,
    /// The consumer's client id, which durable subscriptions need
    #[arg(long, value_name = "ID")]
    pub client_id: Option<String>,
    /// Log in as this user, with the password in $STOWLOG_PASSWORD
    #[arg(long, value_name = "NAME", requires = "broker")]
    pub user: Option<String>,
    /// Use TLS, and trust the certificates in this PEM file
    #[arg(long, value_name = "FILE", requires = "broker")]
    pub tls_ca: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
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
pub struct Load<'a> {
    pub args: &'a Args,
    pub address: &'a str,
    pub bodies: Bodies,
    pub time: Duration,
}

impl Load<'_> {
    /// The client, and a second handle on its socket for time-outs.
    pub fn connect(&self, client_id: Option<String>) -> anyhow::Result<(Client, TcpStream)> {
        let mut login = crate::endpoint::login(self.args.user.as_deref(), self.args.tls_ca.clone())?;
        login.client_id = client_id;
        let socket = TcpStream::connect(self.address).context("cannot connect")?;
        let client = Client::over(socket.try_clone()?, self.address, &login)?;
        socket.set_read_timeout(Some(STALL_TIMEOUT))?;
        socket.set_write_timeout(Some(STALL_TIMEOUT))?;
        Ok((client, socket))
    }

    /// Which value the cycling header has in a message.
    pub fn phase(&self, sequence: u32) -> u32 {
        if self.args.cycle.is_some() { sequence % 10 } else { 0 }
    }
}
