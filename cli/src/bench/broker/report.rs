//! The figures of one run against a broker.

use std::fmt;

use serde::Serialize;

use super::load::{Load, Workload};
use super::producer::Sent;
use crate::bench::latency::Latency;
use crate::bench::report::{Chart, MIB, Report, Section, grouped};
use crate::bench::usage::Usage;

#[derive(Serialize)]
pub struct Run {
    /// With none, the broker ran in this process.
    broker: Option<String>,
    workload: Workload,
    destination: String,
    size: usize,
    producers: u32,
    in_flight: u32,
    rate: Option<u64>,
    messages: u64,
    /// Each was intact and in order. A topic delivers several for each message.
    deliveries: u64,
    seconds: f64,
    messages_per_second: f64,
    bytes_per_second: f64,
    /// From a send, or from when it was due, to its receipt.
    #[serde(flatten)]
    latency: Option<Latency>,
    fifths_seconds: Vec<f64>,
    /// Of this process.
    cpu_us_per_message: f64,
}

impl Run {
    pub fn new(load: &Load, messages: u64, deliveries: u64, sent: Option<Sent>, usage: &Usage) -> Self {
        let (args, messages_per_second) = (load.args, messages as f64 / usage.seconds);
        Self {
            broker: args.broker.clone(),
            workload: args.workload,
            destination: args.destination.clone(),
            size: args.size,
            producers: args.producers,
            in_flight: args.in_flight,
            rate: args.rate,
            messages,
            deliveries,
            seconds: usage.seconds,
            messages_per_second,
            bytes_per_second: messages_per_second * args.size as f64,
            latency: sent.as_ref().map(|sent| sent.recorder.latency()),
            fifths_seconds: sent
                .iter()
                .flat_map(|sent| &sent.fifths)
                .map(|time| time.as_secs_f64())
                .collect(),
            cpu_us_per_message: usage.cpu_us_per(messages),
        }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { destination, size, producers, in_flight, seconds, cpu_us_per_message, .. } = self;
        let (messages, broker) = (grouped(self.messages as f64), self.broker.as_deref());
        write!(f, "broker: {}; {size} bytes, ", broker.unwrap_or("stowlog, in this process"))?;
        writeln!(f, "{producers} x {in_flight} in flight; {messages} messages in {seconds:.2} s")?;
        let (rate, bandwidth) = (grouped(self.messages_per_second), self.bytes_per_second / MIB);
        write!(f, "  rate     {rate} a second, {bandwidth:.1} MiB/s")?;
        if let Some(latency) = self.latency {
            write!(f, "\n  latency  {}", latency.at(self.rate))?;
        }
        let spender = if broker.is_some() { "the client alone" } else { "client and broker together" };
        write!(f, "\n  CPU      {cpu_us_per_message:.2} µs a message, for {spender}")?;
        match (self.workload, broker) {
            (Workload::Send, Some(_)) => write!(f, "\n  left     {messages} messages in {destination}"),
            (Workload::Send, None) => Ok(()),
            _ => {
                write!(f, "\n  checked  {} deliveries, intact and in order", grouped(self.deliveries as f64))
            }
        }
    }
}

impl Report for Run {
    fn sections(&self) -> Vec<Section> {
        let offered = self.rate.map(|rate| ("offered", rate as f64));
        let rates = offered.into_iter().chain([("achieved", self.messages_per_second)]);
        let latency = self.latency.map(|latency| latency.chart("Latency of a receipt"));
        let charts =
            offered.map(|_| Chart::new("Messages a second", rates)).into_iter().chain(latency).collect();
        let load = format!("{} bytes, {} x {} in flight", self.size, self.producers, self.in_flight);
        let figures = vec![
            (format!("{} messages a second", grouped(self.messages_per_second)), load),
            (format!("{:.1} MiB/s", self.bytes_per_second / MIB), "of bodies".into()),
        ];
        let text =
            format!("Over STOMP, to {}.", self.broker.as_deref().unwrap_or("stowlog in the same process"));
        vec![Section { title: "What the broker does", text, figures, charts }]
    }
}
