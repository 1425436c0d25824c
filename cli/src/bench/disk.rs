//! The raw limits of a disk, measured through the same I/O layer that the store uses.

use std::time::{Duration, Instant};
use std::{fmt, io};

use anyhow::ensure;
use clap::value_parser;
use serde::Serialize;
use stowlog_disk::{BLOCK_BYTES, Buffer, Disk, File, IoMode, Request, Ring};

use super::latency::{Latency, Recorder};
use super::report::{Chart, MIB, Report, Section, grouped};
use super::scratch::Scratch;

const FILE_NAME: &str = "raw";
/// The file is at most this long, and takes at most half of the free space.
const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_IN_FLIGHT_BYTES: u64 = 256 << 20;
/// Flash takes longer than this to program a page.
const MIN_REAL_SYNC_US: f64 = 20.0;
/// Two measurements of one disk disagree if one is more than this many times the other.
const MAX_SPREAD: f64 = 1.25;

#[derive(clap::Args)]
pub struct Args {
    /// The size of each large read and write, a multiple of 4KiB
    #[arg(long, value_name = "BYTES", default_value = "8MiB", value_parser = stowlog_broker::parse_size)]
    size: u64,
    /// How many large reads or writes run at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=Ring::MAX_DEPTH as i64))]
    in_flight: u32,
}

/// The shape of the large transfers, and the time for each of the four measurements.
#[derive(Clone, Copy, Serialize)]
pub struct Plan {
    pub transfer_bytes: u64,
    pub in_flight: u32,
    #[serde(skip)]
    pub time: Duration,
}

impl Plan {
    /// Transfers large and deep enough to keep a fast disk busy.
    pub fn fastest(time: Duration) -> Self {
        Self { transfer_bytes: 8 << 20, in_flight: 4, time }
    }
}

/// What the disk can do. Every write counted here was durable when it completed.
#[derive(Clone, Serialize)]
pub struct Limits {
    pub io: String,
    #[serde(flatten)]
    pub plan: Plan,
    /// Of one block each, one at a time, on the calling thread, into space that was written before.
    pub synced_writes_per_second: f64,
    #[serde(flatten)]
    pub synced_write_latency: Latency,
    /// Into space that was written before, as a reused segment is.
    pub overwrite_bytes_per_second: f64,
    /// Into space that was only allocated, where the file system must also record each extent as written.
    pub fresh_write_bytes_per_second: f64,
    pub read_bytes_per_second: f64,
    /// Why these figures may not be those of a durable disk.
    pub warning: Option<&'static str>,
}

impl Limits {
    pub fn durable_bytes_per_second(&self) -> f64 {
        self.overwrite_bytes_per_second.max(self.fresh_write_bytes_per_second)
    }

    fn bandwidths_in_mib(&self) -> [(&'static str, f64); 3] {
        [
            ("durable writes, written space", self.overwrite_bytes_per_second / MIB),
            ("durable writes, allocated space", self.fresh_write_bytes_per_second / MIB),
            ("reads", self.read_bytes_per_second / MIB),
        ]
    }
}

impl Report for Limits {
    fn sections(&self) -> Vec<Section> {
        vec![section(&[self])]
    }

    fn warnings(&self) -> Vec<String> {
        self.warning.map(String::from).into_iter().collect()
    }
}

/// The name of one of the disk's main figures, its unit, and how to get it.
type Figure = (&'static str, &'static str, fn(&Limits) -> f64);

const FIGURES: [Figure; 3] = [
    ("synced writes of 4 KiB, one at a time", "a second", |limits| limits.synced_writes_per_second),
    ("durable bandwidth", "MiB/s", |limits| limits.durable_bytes_per_second() / MIB),
    ("read bandwidth", "MiB/s", |limits| limits.read_bytes_per_second / MIB),
];

fn range(runs: &[&Limits], figure: fn(&Limits) -> f64) -> (f64, f64) {
    runs.iter()
        .map(|run| figure(run))
        .fold((f64::MAX, 0.0), |(low, high), value| (low.min(value), high.max(value)))
}

/// What the disk can do, by one or more measurements of it.
pub fn section(runs: &[&Limits]) -> Section {
    let figures = FIGURES
        .map(|(name, unit, figure)| (format!("{} {unit}", grouped(range(runs, figure).1)), name.into()));
    let mut text = "Measured with no store in the way, through the I/O layer that stowlog uses.".to_owned();
    let charts = if let [only] = runs {
        let latency = only.synced_write_latency.chart("Latency of a synced 4 KiB write");
        vec![Chart::new("Bandwidth, MiB/s", only.bandwidths_in_mib()), latency]
    } else {
        text += &format!(" These are the best of {} runs.", runs.len());
        let chart = |(name, unit, figure): Figure| {
            let bars =
                runs.iter().zip(1..).map(|(run, number)| (format!("run {number}: {}", run.io), figure(run)));
            Chart::new(format!("{}{}, {unit}", name[..1].to_uppercase(), &name[1..]), bars)
        };
        FIGURES.map(chart).into()
    };
    Section { title: "What the disk can do", text, figures: figures.into(), charts }
}

/// A warning if measurements of the same disk are far apart.
pub fn disagreement(runs: &[&Limits]) -> Option<String> {
    let spreads = FIGURES.iter().filter_map(|&(name, unit, figure)| {
        let (low, high) = range(runs, figure);
        (high > MAX_SPREAD * low)
            .then(|| format!("{name}: from {} to {} {unit}", grouped(low), grouped(high)))
    });
    let spreads = spreads.collect::<Vec<_>>().join("; ");
    (!spreads.is_empty()).then(|| {
        format!("the runs on the raw disk disagree ({spreads}), so the shares are rough. Use a quiet machine, or more --seconds")
    })
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Plan { transfer_bytes, in_flight, .. } = self.plan;
        let (rate, latency) = (self.synced_writes_per_second, self.synced_write_latency);
        writeln!(
            f,
            "disk: {}; large transfers of {} KiB, {in_flight} at once",
            self.io,
            transfer_bytes >> 10
        )?;
        write!(f, "  {:<32}{rate:>8.0} a second ({latency})", "synced 4 KiB writes")?;
        for (what, mib_per_second) in self.bandwidths_in_mib() {
            write!(f, "\n  {what:<32}{mib_per_second:>8.0} MiB/s")?;
        }
        Ok(())
    }
}

pub fn run(args: &Args, scratch: &Scratch, io: IoMode, time: Duration) -> anyhow::Result<Limits> {
    survey(scratch, io, Plan { transfer_bytes: args.size, in_flight: args.in_flight, time })
}

/// Measures the real disk, and warns if it does not seem to be durable.
pub fn survey(scratch: &Scratch, io: IoMode, plan: Plan) -> anyhow::Result<Limits> {
    let limits = scratch.with_disk(io, |disk| measure(disk, plan))?;
    let warning = if scratch.is_tmpfs()? {
        Some("this directory is tmpfs, which is memory: nothing in it survives a power cut")
    } else {
        (limits.synced_write_latency.p50_us < MIN_REAL_SYNC_US).then_some(
            "syncs look too fast to be real: unless the disk's cache is protected, it ignores them",
        )
    };
    Ok(Limits { warning, ..limits })
}

/// Takes the measurements in one file on `disk`, which it then removes.
pub fn measure(disk: &Disk, plan: Plan) -> anyhow::Result<Limits> {
    let Plan { transfer_bytes, in_flight, time } = plan;
    ensure!(
        transfer_bytes > 0 && transfer_bytes.is_multiple_of(BLOCK_BYTES as u64),
        "--size must be a positive multiple of {BLOCK_BYTES} bytes, not {transfer_bytes}"
    );
    let in_flight_bytes = transfer_bytes.saturating_mul(in_flight.into());
    ensure!(
        in_flight_bytes <= MAX_IN_FLIGHT_BYTES,
        "--size times --in-flight must be at most {}MiB",
        MAX_IN_FLIGHT_BYTES >> 20
    );
    let file_bytes = MAX_FILE_BYTES.min(disk.available_bytes()? / 2) / transfer_bytes * transfer_bytes;
    ensure!(
        file_bytes >= in_flight_bytes,
        "the disk needs {} bytes free; lower --size or --in-flight",
        2 * in_flight_bytes
    );

    // Random, so that a disk that compresses gains nothing. One allocation, so that it is in huge pages.
    let mut memory = Buffer::zeroed((in_flight_bytes + transfer_bytes) as usize);
    fastrand::fill(&mut memory);
    let data = memory.split_to(transfer_bytes as usize).freeze();
    let file = disk.create(FILE_NAME)?;
    let write = |offset, _| Request::Write { file: file.clone(), offset, data: data.clone(), sync: true };
    let read = |offset, returned: Option<Buffer>| {
        let buffer = returned.unwrap_or_else(|| memory.split_to(transfer_bytes as usize));
        Request::Read { file: file.clone(), offset, buffer }
    };
    let mut stream = Stream { ring: disk.ring(in_flight as usize)?, transfer_bytes };

    // Each pass needs space that has never been written, so it allocates again, untimed.
    let (mut fresh, started) = (Moved::default(), Instant::now());
    let written_bytes = loop {
        file.truncate(0)?;
        file.allocate(file_bytes)?;
        file.sync()?;
        let pass = stream.run((0..file_bytes).step_by(transfer_bytes as usize), time, write)?;
        fresh = Moved { bytes: fresh.bytes + pass.bytes, time: fresh.time + pass.time };
        if pass.bytes < file_bytes || started.elapsed() >= time {
            break pass.bytes;
        }
    };
    let written = |step: u64| (0..written_bytes).step_by(step as usize).cycle();
    let overwritten = stream.run(written(transfer_bytes), time, write)?;
    let read = stream.run(written(transfer_bytes), time, read)?;
    let (synced_writes_per_second, synced_write_latency) =
        write_singly(&file, &data[..BLOCK_BYTES], written(BLOCK_BYTES as u64), time)?;
    disk.remove(FILE_NAME)?;
    Ok(Limits {
        io: disk.describe(),
        plan,
        synced_writes_per_second,
        synced_write_latency,
        overwrite_bytes_per_second: overwritten.per_second(),
        fresh_write_bytes_per_second: fresh.per_second(),
        read_bytes_per_second: read.per_second(),
        warning: None,
    })
}

#[derive(Default)]
struct Moved {
    bytes: u64,
    time: Duration,
}

impl Moved {
    fn per_second(&self) -> f64 {
        self.bytes as f64 / self.time.as_secs_f64()
    }
}

struct Stream {
    ring: Ring,
    transfer_bytes: u64,
}

impl Stream {
    /// Keeps the ring full until the offsets or the time run out, and then drains it.
    ///
    /// `request` is given an offset, and the buffer of the read that just finished, if any.
    fn run(
        &mut self,
        offsets: impl Iterator<Item = u64>,
        time: Duration,
        mut request: impl FnMut(u64, Option<Buffer>) -> Request,
    ) -> io::Result<Moved> {
        let (mut bytes, started) = (0, Instant::now());
        for offset in offsets {
            let finished = if self.ring.room() == 0 { self.ring.wait() } else { None };
            self.ring.push(offset, request(offset, finished.map_or(Ok(None), |done| done.result)?));
            bytes += self.transfer_bytes;
            if started.elapsed() >= time {
                break;
            }
        }
        while let Some(done) = self.ring.wait() {
            done.result?;
        }
        Ok(Moved { bytes, time: started.elapsed() })
    }
}

/// Returns the writes a second, and their latency.
fn write_singly(
    file: &File,
    block: &[u8],
    offsets: impl Iterator<Item = u64>,
    time: Duration,
) -> io::Result<(f64, Latency)> {
    let (mut recorder, started) = (Recorder::new(), Instant::now());
    for offset in offsets {
        let issued = Instant::now();
        file.write_at(block, offset, true)?;
        recorder.record(issued.elapsed());
        if started.elapsed() >= time {
            break;
        }
    }
    Ok((recorder.count() as f64 / started.elapsed().as_secs_f64(), recorder.latency()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAN: Plan = Plan { transfer_bytes: 64 << 10, in_flight: 2, time: Duration::from_millis(30) };

    #[test]
    fn it_never_reports_more_than_the_disk_can_do() {
        let disk = Disk::slow_memory(Duration::from_millis(1), 10_000_000);
        let limits = measure(&disk, PLAN).unwrap();
        assert!((1.0..1000.0).contains(&limits.synced_writes_per_second));
        assert!(limits.synced_write_latency.p50_us >= 1000.0);
        assert!((1.0..10e6).contains(&limits.overwrite_bytes_per_second));
        assert!((1.0..10e6).contains(&limits.fresh_write_bytes_per_second));
        assert!(disk.list("").unwrap().is_empty());
    }

    #[test]
    fn runs_that_are_far_apart_are_reported() {
        let first = measure(&Disk::memory(), PLAN).unwrap();
        let reading = |factor: f64| Limits { read_bytes_per_second: factor * 100.0 * MIB, ..first.clone() };
        assert_eq!(disagreement(&[&reading(1.0), &reading(1.2)]), None);
        let warning = disagreement(&[&reading(1.0), &reading(1.2), &reading(0.5)]).unwrap();
        assert!(warning.contains("(read bandwidth: from 50 to 120 MiB/s)"), "{warning}");
    }

    #[test]
    fn an_impossible_plan_names_its_cause() {
        let disk = Disk::memory();
        disk.set_quota(1 << 20).unwrap();
        for (transfer_bytes, cause) in [(1000, "multiple of"), (1 << 40, "at most"), (1 << 20, "bytes free")]
        {
            let error = measure(&disk, Plan { transfer_bytes, ..PLAN }).err().unwrap();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
