//! `stowlog bench` alone: the disk's limits and a few workloads, on each I/O back end.

use std::fmt;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use stowlog_disk::IoMode;

use super::disk::{self, Limits};
use super::report::{Chart, MIB, Report, Section, grouped};
use super::scratch::Scratch;
use super::store::{self, Measured, Plan, Run, Workload};

pub const STEP_TIME: Duration = Duration::from_millis(700);
/// The workload, the size, the batch, the producers, and what each has in flight.
const LOADS: [(Workload, usize, u32, u32, Option<u32>); 8] = [
    (Workload::Append, 1 << 10, 1, 1, Some(1)),
    (Workload::Append, 1 << 10, 1, 16, Some(1)),
    (Workload::Append, 1 << 10, 1, 1, None),
    (Workload::Append, 100, 1000, 1, None),
    (Workload::Append, 1 << 10, 1000, 1, None),
    (Workload::Append, 64 << 10, 1, 1, None),
    (Workload::Both, 1 << 10, 1000, 1, None),
    (Workload::Drain, 1 << 10, 1000, 1, None),
];
/// The loads that the page opens with: one for each limit of the disk.
const HEADLINE_LOADS: [usize; 3] = [0, 4, 7];

#[derive(Serialize)]
pub struct Overview {
    back_ends: Vec<BackEnd>,
    /// Why a back end is missing.
    notes: Vec<String>,
    slow_disk: Run,
}

#[derive(Serialize)]
struct BackEnd {
    /// Measured before the workloads, and again after them.
    disk: Limits,
    disk_again: Limits,
    workloads: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    flat_out: Measured,
    limit: String,
    ratio_to_disk: f64,
    /// The same load at a fixed offered rate, which is where latency means something.
    at_half_rate: Option<Measured>,
}

type Figure = fn(&Row) -> Option<f64>;

pub fn run(scratch: &Scratch, io: IoMode, time: Duration) -> anyhow::Result<Overview> {
    let (mut modes, mut notes) = (vec![io], Vec::new());
    if io == IoMode::Auto {
        modes = vec![IoMode::Uring, IoMode::Threads];
        if let Err(error) = scratch.with_disk(IoMode::Uring, |_| Ok(())) {
            notes.push(format!("io_uring was not measured: {error:#}"));
            modes.remove(0);
        }
    }
    let progress = ProgressBar::new((modes.len() * (1 + LOADS.len()) + 1) as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?)
        .with_finish(ProgressFinish::AndClear);
    let back_ends = modes.into_iter().map(|io| back_end(scratch, io, time, &progress));
    let back_ends = back_ends.collect::<Result<_, _>>()?;
    progress.set_message("a simulated slow disk");
    let slow_disk = store::on_slow_disk(Plan::new(Workload::Append, 1 << 10, 1, 1, None, time))?;
    Ok(Overview { back_ends, notes, slow_disk })
}

fn back_end(
    scratch: &Scratch,
    io: IoMode,
    time: Duration,
    progress: &ProgressBar,
) -> anyhow::Result<BackEnd> {
    progress.set_message(format!("{io}: the raw disk"));
    let survey = || disk::survey(scratch, io, disk::Plan::fastest(time / 2));
    let (disk, mut runs) = (survey()?, Vec::new());
    progress.inc(1);
    for (workload, size, batch, producers, in_flight) in LOADS {
        let plan = Plan::new(workload, size, batch, producers, in_flight, time);
        progress.set_message(format!("{io}: {plan}"));
        let measure = |plan| scratch.with_disk(io, |disk| store::measure(disk, plan));
        let flat_out = measure(plan)?;
        let half = Plan { rate: Some((flat_out.messages_per_second / 2.0).ceil() as u64), ..plan };
        let at_half_rate = (workload != Workload::Drain).then(|| measure(half)).transpose()?;
        runs.push((flat_out, at_half_rate));
        progress.inc(1);
    }
    let disk_again = survey()?;
    let row = |(flat_out, at_half_rate): (Measured, _)| {
        // The faster measurement of the disk gives the smaller share.
        let (first, second) = (flat_out.share_of(&disk), flat_out.share_of(&disk_again));
        let (limit, ratio_to_disk) = if first.1 <= second.1 { first } else { second };
        Row { flat_out, limit, ratio_to_disk, at_half_rate }
    };
    Ok(BackEnd { workloads: runs.into_iter().map(row).collect(), disk, disk_again })
}

impl Row {
    /// The p50, p99 and p99.9, in microseconds.
    fn percentiles(&self) -> Option<[f64; 3]> {
        let latency = self.at_half_rate.as_ref()?.latency?;
        Some([latency.p50_us, latency.p99_us, latency.p999_us])
    }
}

impl fmt::Display for BackEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = |f: &mut fmt::Formatter<'_>, name: &str, cells: [&str; 7], limit: &str| {
            write!(f, "  {name:<53}")?;
            cells.iter().try_for_each(|cell| write!(f, "{cell:>11}"))?;
            writeln!(f, "{limit}")
        };
        writeln!(f, "{}\n", self.disk)?;
        line(f, "stowlog", ["messages/s", "MiB/s", "CPU µs", "p50 µs", "p99 µs", "p99.9 µs", "share"], "")?;
        for row @ Row { flat_out, .. } in &self.workloads {
            let [p50, p99, p999] = row.percentiles().map_or_else(Default::default, |all| all.map(grouped));
            let (rate, bandwidth) = (flat_out.messages_per_second, flat_out.bytes_per_second / MIB);
            let cpu = format!("{:.2}", flat_out.cpu_us_per_message);
            let share = format!("{:.0}%", 100.0 * row.ratio_to_disk);
            let cells = [&*grouped(rate), &grouped(bandwidth), &cpu, &p50, &p99, &p999, &share];
            line(f, &flat_out.plan.to_string(), cells, &format!(" of {}", row.limit))?;
        }
        Ok(())
    }
}

impl fmt::Display for Overview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.back_ends.iter().try_for_each(|back_end| writeln!(f, "{back_end}"))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        writeln!(f, "Every message was synced before it was confirmed. CPU is for one message.")?;
        writeln!(f, "Latency was measured at a fixed offered rate: half of the rate in the same row.")?;
        writeln!(
            f,
            "A share is of the better of two measurements of the disk, before and after the workloads."
        )?;
        let backlog = indicatif::BinaryBytes(self.back_ends[0].workloads[0].flat_out.plan.backlog_bytes);
        writeln!(f, "A backlog that reached {backlog} was purged, to bound the use of the disk.")?;
        let share = 100.0 * self.slow_disk.ratio_to_disk.unwrap_or_default();
        write!(f, "On a simulated disk with 5 ms syncs, 1 KiB messages filled {share:.0}% of the bandwidth.")
    }
}

impl Overview {
    fn disk_runs(&self) -> Vec<&Limits> {
        self.back_ends.iter().flat_map(|back_end| [&back_end.disk, &back_end.disk_again]).collect()
    }

    fn shares(&self) -> Section {
        let share = |row: &Row| {
            let what = format!("of the {}, with {}: {}", row.limit, row.flat_out.plan, row.flat_out.rate());
            (format!("{:.0}%", 100.0 * row.ratio_to_disk), what)
        };
        let chart = |BackEnd { disk, workloads, .. }: &BackEnd| {
            let bar =
                |row: &Row| (format!("{}, against the {}", row.flat_out.plan, row.limit), row.ratio_to_disk);
            Chart::shares(format!("Share of the disk's limit ({})", disk.io), workloads.iter().map(bar))
        };
        let BackEnd { disk, workloads, .. } = &self.back_ends[0];
        Section {
            title: "How close stowlog gets",
            text: format!(
                "Each workload is compared with the limit of the disk that bounds it. At 100%, stowlog is as \
                fast as the raw disk. The three figures are with {}.",
                disk.io
            ),
            figures: HEADLINE_LOADS.map(|load| share(&workloads[load])).into(),
            charts: self.back_ends.iter().map(chart).collect(),
        }
    }
}

impl Report for Overview {
    fn sections(&self) -> Vec<Section> {
        let figures: [(&str, Figure); 3] = [
            ("Messages a second", |row| Some(row.flat_out.messages_per_second)),
            ("p99 latency at half the rate, µs", |row| row.percentiles().map(|[_, p99, _]| p99)),
            ("CPU for a message, µs", |row| Some(row.flat_out.cpu_us_per_message)),
        ];
        let charts = figures.into_iter().flat_map(|(title, figure)| {
            self.back_ends.iter().map(move |BackEnd { disk, workloads, .. }| {
                let bars = workloads.iter().filter_map(|row| Some((row.flat_out.plan, figure(row)?)));
                Chart::new(format!("{title} ({})", disk.io), bars)
            })
        });
        let (title, text, charts) = ("Rate, latency and CPU", self.notes.join(" "), charts.collect());
        let mut disk = disk::section(&self.disk_runs());
        let runs = Section {
            title: "The disk, run by run",
            charts: std::mem::take(&mut disk.charts),
            ..Section::default()
        };
        vec![disk, self.shares(), runs, Section { title, text, charts, figures: Vec::new() }]
    }

    fn warnings(&self) -> Vec<String> {
        let (runs, rows) = (self.disk_runs(), self.back_ends.iter().flat_map(|back_end| &back_end.workloads));
        let highest = rows.map(|row| row.ratio_to_disk).fold(0.0, f64::max);
        let doubt = runs.iter().find_map(|run| run.warning).map(String::from);
        [doubt, disk::disagreement(&runs), store::excess(highest)].into_iter().flatten().collect()
    }
}
