//! Connections that send, each with a window of unanswered receipts.

use std::collections::VecDeque;
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rustix::event::{PollFd, PollFlags, poll};
use stowlog_broker::client::{Client, Frame};

use super::load::{FLUSH_BYTES, Load, MAX_TIMED_BYTES};
use crate::bench::latency::Recorder;
use crate::bench::producers::{Schedule, join};

pub struct Sent {
    pub messages: u64,
    pub recorder: Recorder,
    /// With `--count`, how long each fifth of the first connection's messages took.
    pub fifths: Vec<Duration>,
}

pub fn send(load: &Load, connections: Vec<(Client, TcpStream)>) -> anyhow::Result<Sent> {
    let (args, started) = (load.args, Instant::now());
    let destinations: &Vec<_> = &match args.destinations {
        1 => vec![args.destination.clone()],
        count => (0..count).map(|number| format!("{}.{number}", args.destination)).collect(),
    };
    let total = args.count.unwrap_or((MAX_TIMED_BYTES / args.size as u64) as u32);
    thread::scope(|scope| {
        let start = |(number, (client, socket)): (u32, _)| {
            let most = total / args.producers + u32::from(number < total % args.producers);
            let body = Vec::new();
            scope.spawn(move || {
                Producer { load, client, socket, destinations, number, most, body }.run(started)
            })
        };
        let threads: Vec<_> = (0..).zip(connections).map(start).collect();
        let mut all = threads.into_iter().map(join);
        let first = all.next().expect("there is at least one producer")?;
        all.try_fold(first, |mut total, sent| {
            let sent = sent?;
            total.recorder.add(&sent.recorder);
            Ok(Sent { messages: total.messages + sent.messages, ..total })
        })
    })
}

struct Producer<'a> {
    load: &'a Load<'a>,
    client: Client,
    socket: TcpStream,
    destinations: &'a [String],
    number: u32,
    most: u32,
    body: Vec<u8>,
}

impl Producer<'_> {
    fn run(mut self, started: Instant) -> anyhow::Result<Sent> {
        let args = self.load.args;
        let schedule = args.rate.map(|rate| Schedule::new(started, rate as f64, self.number, args.producers));
        let end = args.count.is_none().then(|| started + self.load.time);
        let (mut recorder, mut fifths, mut fifth_started) = (Recorder::new(), Vec::new(), started);
        // When each unanswered receipt was due, and how many messages are confirmed once it comes.
        let (mut waiting, mut sent, mut now) = (VecDeque::new(), 0, Instant::now());
        loop {
            let due = schedule.map_or(now, |schedule| schedule.due(sent.into()));
            let has_more = sent < self.most && end.is_none_or(|end| now.max(due) < end);
            let has_room = has_more && waiting.len() < args.in_flight as usize;
            if has_room && due <= now {
                sent = self.write(sent);
                waiting.push_back((due, sent));
                if self.client.unsent_bytes() >= FLUSH_BYTES {
                    self.client.flush()?;
                }
                continue;
            }
            if !has_more && waiting.is_empty() {
                return Ok(Sent { messages: sent.into(), recorder, fifths });
            }
            let answered = self.await_receipt(has_room.then_some(due))?;
            now = Instant::now();
            if answered && let Some((due, confirmed)) = waiting.pop_front() {
                recorder.record(now - due);
                if end.is_none()
                    && 5 * u64::from(confirmed) >= (fifths.len() as u64 + 1) * u64::from(self.most)
                {
                    fifths.push(now - std::mem::replace(&mut fifth_started, now));
                }
            }
        }
    }

    /// Returns whether a receipt came before `until`.
    fn await_receipt(&mut self, until: Option<Instant>) -> anyhow::Result<bool> {
        let is_receipt = |frame: &Frame| frame.command == "RECEIPT";
        let mut frame = self.client.read_buffered(is_receipt)?;
        if let (None, Some(until)) = (frame, until) {
            self.client.flush()?;
            let timeout = until.saturating_duration_since(Instant::now()).try_into()?;
            if poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&timeout)).unwrap_or(0) == 0 {
                return Ok(false);
            }
        }
        if frame.is_none() {
            frame = Some(self.client.read(is_receipt)?);
        }
        ensure!(frame == Some(true), "the broker sent a producer something other than a receipt");
        Ok(true)
    }

    /// Writes the frames that one receipt answers, and returns the next sequence number.
    fn write(&mut self, first: u32) -> u32 {
        let mut digits = itoa::Buffer::new();
        let id = digits.format(first);
        let Some(length) = self.load.args.transaction else {
            self.write_message(first, ("receipt", id));
            return first + 1;
        };
        let end = first.saturating_add(length).min(self.most);
        self.client.write("BEGIN", &[("transaction", id)], b"");
        (first..end).for_each(|sequence| self.write_message(sequence, ("transaction", id)));
        self.client.write("COMMIT", &[("transaction", id), ("receipt", id)], b"");
        end
    }

    fn write_message(&mut self, sequence: u32, link: (&str, &str)) {
        let (args, mut digits) = (self.load.args, itoa::Buffer::new());
        let destination = &*self.destinations[sequence as usize % self.destinations.len()];
        let mut headers = smallvec::SmallVec::<[_; 8]>::from_slice(&[("destination", destination), link]);
        if !args.headers.iter().any(|(name, _)| name == "persistent") {
            headers.push(("persistent", "true"));
        }
        headers.extend(args.headers.iter().map(|(name, value)| (&**name, &**value)));
        if let Some(name) = &args.cycle {
            headers.push((name, digits.format(self.load.phase(sequence))));
        }
        self.body.clear();
        for part in
            [&self.number.to_le_bytes(), &sequence.to_le_bytes(), self.load.bodies.get(sequence.into())]
        {
            self.body.extend_from_slice(part);
        }
        self.client.write("SEND", &headers, &self.body);
    }
}
