//! The connection that receives. It checks the bytes and the order of each message, and acknowledges it.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rustc_hash::FxHashMap;
use stowlog_broker::client::{Client, ClientError, Frame};

use super::load::{FLUSH_BYTES, Load, STALL_TIMEOUT, STAMP_BYTES};

/// How often a consumer with nothing to read checks whether the producers have finished.
const POLL_PERIOD: Duration = Duration::from_millis(5);

pub struct Consumer<'a> {
    load: &'a Load<'a>,
    client: Client,
    socket: TcpStream,
}

/// Messages must arrive in order if they share a subscription, producer, destination and phase.
type OrderKey = [u32; 4];

impl<'a> Consumer<'a> {
    pub fn connect(load: &'a Load) -> anyhow::Result<Self> {
        let (client, socket) = load.connect(load.args.client_id.clone())?;
        Ok(Self { load, client, socket })
    }

    /// With `confirmed`, it waits until the broker has every subscription, so nothing may be sent yet.
    pub fn subscribe(mut self, confirmed: bool) -> anyhow::Result<Self> {
        let args = self.load.args;
        let destination = format!("{}{}", args.destination, if args.destinations > 1 { ".*" } else { "" });
        let prefetch = &*args.prefetch.to_string();
        // Artemis counts in bytes, and would otherwise read ActiveMQ's header as a window of one message.
        let window_bytes = &*(usize::from(args.prefetch) * args.size).min(i32::MAX as usize).to_string();
        for id in (0..args.subscriptions).map(|number| number.to_string()) {
            let extra = args.subscribe_headers.iter().map(|(name, value)| (name, value.replace("{}", &id)));
            let extra: Vec<_> = extra.collect();
            let mut headers = vec![("id", &*id), ("destination", &destination), ("ack", "client-individual")];
            headers.extend(extra.iter().map(|(name, value)| (name.as_str(), value.as_str())));
            headers.extend([("activemq.prefetchSize", prefetch), ("prefetch-count", prefetch)]);
            headers.push(("consumer-window-size", window_bytes));
            headers.extend(confirmed.then_some(("receipt", "subscribed")));
            self.client.write("SUBSCRIBE", &headers, b"");
        }
        for _ in 0..if confirmed { args.subscriptions } else { 0 } {
            let is_receipt = self.client.read(|frame| frame.command == "RECEIPT")?;
            ensure!(is_receipt, "{destination} already holds messages: choose another --destination");
        }
        Ok(self)
    }

    /// Receives every copy of `sent` messages, a number that another thread may set late. Returns how
    /// many copies that was, once the broker has confirmed their acknowledgements.
    pub fn receive(mut self, sent: &AtomicU64) -> anyhow::Result<u64> {
        let args = self.load.args;
        let is_topic = args.destination.starts_with("/topic/") || args.destination.starts_with("topic://");
        let copies = if is_topic { args.subscriptions.into() } else { 1 };
        let (mut latest, mut ack_id) = (FxHashMap::default(), String::new());
        let (mut received, mut silence) = (0, Duration::ZERO);
        self.socket.set_read_timeout(Some(POLL_PERIOD))?;
        while received < sent.load(Ordering::Relaxed).saturating_mul(copies) {
            match self.client.read(|frame| check(self.load, frame, &mut latest, &mut ack_id)) {
                Err(ClientError::Io(error)) if error.kind() == ErrorKind::WouldBlock => {
                    silence += POLL_PERIOD;
                    ensure!(
                        silence < STALL_TIMEOUT,
                        "nothing came for {STALL_TIMEOUT:?}, after {received} messages"
                    );
                }
                checked => {
                    checked??;
                    (received, silence) = (received + 1, Duration::ZERO);
                    self.client.write("ACK", &[("id", &ack_id)], b"");
                    if self.client.unsent_bytes() >= FLUSH_BYTES {
                        self.client.flush()?;
                    }
                }
            }
        }
        self.socket.set_read_timeout(Some(STALL_TIMEOUT))?;
        self.client.disconnect()?;
        Ok(received)
    }
}

/// Leaves the id to acknowledge in `ack_id`.
fn check(
    load: &Load,
    frame: &Frame,
    latest: &mut FxHashMap<OrderKey, u32>,
    ack_id: &mut String,
) -> anyhow::Result<()> {
    let args = load.args;
    let ([producer, sequence, ..], _) = frame.body.as_chunks() else {
        bail!("a {} frame came that no benchmark sent", frame.command);
    };
    let (producer, sequence) = (u32::from_le_bytes(*producer), u32::from_le_bytes(*sequence));
    ensure!(
        frame.body[STAMP_BYTES..] == *load.bodies.get(sequence.into()),
        "message {sequence} of producer {producer} is damaged, or was not sent with this --size"
    );
    let subscription = match args.subscriptions {
        1 => 0,
        _ => frame.header("subscription").context("a message names no subscription")?.parse()?,
    };
    let key = [subscription, producer, sequence % args.destinations, load.phase(sequence)];
    ensure!(
        latest.insert(key, sequence) < Some(sequence),
        "message {sequence} of producer {producer} is repeated or out of order"
    );
    frame
        .header("ack")
        .context("a message has no `ack` header, which STOMP 1.2 requires")?
        .clone_into(ack_id);
    Ok(())
}
