//! Times the operator's commands on a large store, each beside `cp` of the same bytes, and checks a backup
//! taken under full load. It needs GNU `time`, for the peak memory.
//!
//! ```text
//! cargo bench -p stowlog-cli --bench operations -- [--messages N] [--size BYTES] [--write]
//! ```

use std::collections::VecDeque;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use indicatif::{HumanBytes, HumanCount};
use stowlog::{Message, Options, Queue, Store};

const STOWLOG: &str = env!("CARGO_BIN_EXE_stowlog");
const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/operations.md");
const MARKS: [&str; 2] = ["<!-- figures -->\n", "<!-- end of figures -->"];
const QUEUES: u64 = 10;
const SENDS_IN_FLIGHT: usize = 16_384;
/// The load consumes all but one message in this many, which leaves sparse segments to compact.
const KEPT_EVERY: u64 = 100;
const LOAD_BODY_BYTES: usize = 1024;
const MAX_LOAD_MESSAGES: u64 = 6_000_000;

#[derive(Parser)]
struct Args {
    /// The messages in the store
    #[arg(long, default_value_t = 10_000_000)]
    messages: u64,
    /// The bytes in each body
    #[arg(long, default_value_t = 100)]
    size: usize,
    /// Put the table in docs/operations.md
    #[arg(long)]
    write: bool,
    /// Cargo passes this to a benchmark, and not to a test
    #[arg(long, hide = true)]
    bench: bool,
}

/// Runs a command in `directory`, and returns its seconds and its peak resident bytes.
fn timed(directory: &Path, command: &[&str]) -> Result<(f64, u64)> {
    let start = Instant::now();
    let mut time = Command::new("time");
    let output = time.args(["-f", "%M"]).args(command).current_dir(directory).stdout(Stdio::null()).output();
    let (output, seconds) = (output.context("cannot run GNU time")?, start.elapsed().as_secs_f64());
    let talk = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} has failed: {talk}");
    Ok((seconds, talk.lines().last().unwrap_or_default().parse::<u64>()? << 10))
}

/// The commands make their results durable, so `cp` has to as well.
fn copy_seconds(directory: &Path, from: &str) -> Result<f64> {
    let script = format!("cp -r --reflink=never {from} copied && find copied -exec sync {{}} +");
    let (seconds, _) = timed(directory, &["sh", "-c", &script])?;
    timed(directory, &["rm", "-r", "copied"]).map(|_| seconds)
}

fn numbered(number: u64, bytes: usize) -> Message {
    let mut body = format!("{number:012}").into_bytes();
    body.resize(bytes.max(body.len()), b'x');
    Message::new(body)
}

fn fill(directory: &Path, messages: u64, bytes: usize) -> Result<()> {
    let (store, mut sends) = (Store::open(directory)?, VecDeque::new());
    let queues = (0..QUEUES).map(|at| store.queue(&format!("orders.{at}"))).collect::<Result<Vec<_>, _>>()?;
    for number in 0..messages {
        sends.push_back(queues[(number * QUEUES / messages) as usize].send(numbered(number, bytes)));
        if sends.len() == SENDS_IN_FLIGHT {
            sends.pop_front().map(|send| send.wait()).transpose()?;
        }
    }
    sends.into_iter().try_for_each(|send| send.wait().map(drop))?;
    Ok(store.close()?)
}

fn depth(store: &Store) -> Result<u64> {
    let report = store.report()?;
    let orders = report.destinations.iter().filter(|found| found.name.starts_with("orders."));
    Ok(orders.map(|found| found.backlog.messages).sum())
}

/// Sends and consumes as fast as it can, and counts the messages that have been confirmed.
fn load(queue: &Queue, confirmed: &AtomicU64, stop: &AtomicBool) -> Result<()> {
    let mut sends = VecDeque::new();
    for number in (0..MAX_LOAD_MESSAGES).take_while(|_| !stop.load(SeqCst)) {
        sends.push_back(queue.send(numbered(number, LOAD_BODY_BYTES)));
        if sends.len() == SENDS_IN_FLIGHT {
            let id = sends.pop_front().expect("there are sends").wait()?.id;
            drop(
                (!confirmed.fetch_add(1, SeqCst).is_multiple_of(KEPT_EVERY)).then(|| queue.cursor().ack(id)),
            );
        }
    }
    Ok(())
}

fn backup_under_load(directory: &Path, messages: u64) -> Result<String> {
    let (store, copy) = (Store::open(directory.join("store"))?, directory.join("busy"));
    let (queue, confirmed, stop) = (store.queue("load")?, AtomicU64::new(0), AtomicBool::new(false));
    let compact = || {
        while !stop.load(SeqCst) {
            store.compact().wait()?;
            std::thread::sleep(Duration::from_millis(50));
        }
        anyhow::Ok(())
    };
    let (before, during, compacted_bytes, seconds) = std::thread::scope(|scope| {
        let workers = [scope.spawn(|| load(&queue, &confirmed, &stop)), scope.spawn(compact)];
        while store.stats().compacted_bytes == 0 && !workers.iter().any(|worker| worker.is_finished()) {
            std::thread::sleep(Duration::from_millis(50));
        }
        let (before, compacted_bytes, start) =
            (confirmed.load(SeqCst), store.stats().compacted_bytes, Instant::now());
        let outcome = store.backup(&copy).map(|_| start.elapsed().as_secs_f64());
        let (during, compacted_bytes) =
            (confirmed.load(SeqCst) - before, store.stats().compacted_bytes - compacted_bytes);
        stop.store(true, SeqCst);
        workers.into_iter().try_for_each(|worker| worker.join().expect("the load does not panic"))?;
        anyhow::Ok((before, during, compacted_bytes, outcome?))
    })?;
    ensure!(during > 0 && compacted_bytes > 0, "the backup did not overlap both writes and compaction");

    let (start, copy) = (Instant::now(), Options::new().create(false).open(copy)?);
    let opening_seconds = start.elapsed().as_secs_f64();
    let mut missing = (0..before).step_by(KEPT_EVERY as usize).peekable();
    for message in copy.queue("load")?.browse() {
        let number: u64 = str::from_utf8(&message?.body()[..12])?.parse()?;
        missing.next_if_eq(&number);
    }
    ensure!(missing.peek().is_none(), "the backup lacks confirmed message {:?}", missing.peek());
    let readable =
        copy.queues().iter().filter(|queue| queue.name() != "load").flat_map(Queue::browse).flatten().count();
    ensure!(readable as u64 == messages, "the backup has {readable} of the {messages} earlier messages");
    Ok(format!(
        "A backup under full load took {seconds:.2} s. Meanwhile {} more messages of 1 KiB were confirmed,\n\
         and compaction moved {}. The copy built its index in {opening_seconds:.2} s, and held every message\n\
         that had been confirmed before the backup began and not consumed.",
        HumanCount(during),
        HumanBytes(compacted_bytes),
    ))
}

fn measure(directory: &Path, args: &Args) -> Result<String> {
    fill(&directory.join("store"), args.messages, args.size)?;
    let store_bytes =
        Options::new().read_only(true).open(directory.join("store"))?.report()?.disk.total_bytes;
    let mut rows = String::new();
    let mut row = |name: &str, command: &[&str], copied: Option<&str>| {
        let (seconds, peak_bytes) = timed(directory, &[&[STOWLOG], command].concat())?;
        let copy = copied.map(|from| copy_seconds(directory, from)).transpose()?;
        let beside = copy.map_or("- | -".into(), |copy| format!("{copy:.2} s | {:.1}", seconds / copy));
        anyhow::Ok(writeln!(rows, "| {name} | {seconds:.2} s | {} | {beside} |", HumanBytes(peak_bytes))?)
    };
    row("`stat`", &["stat", "store"], None)?;
    row("`backup`", &["backup", "store", "backup"], Some("store"))?;
    row("`backup` again, with nothing changed", &["backup", "store", "backup"], None)?;
    fs::remove_dir_all(directory.join("backup"))?;
    row("`export`", &["export", "store", "lines"], Some("lines"))?;
    row("`import`", &["import", "imported", "lines"], Some("lines"))?;
    ensure!(depth(&Store::open(directory.join("imported"))?)? == args.messages, "the import lacks messages");
    let export_bytes = fs::metadata(directory.join("lines"))?.len();
    fs::remove_dir_all(directory.join("imported"))?;
    fs::remove_file(directory.join("lines"))?;
    Ok(format!(
        "{} messages of {} bytes, on {} cores. The store takes {}, and its export {}.\n\n\
         | command | time | peak memory | `cp` and `sync` | ratio |\n|---|--:|--:|--:|--:|\n{rows}\n{}\n",
        HumanCount(args.messages),
        args.size,
        std::thread::available_parallelism()?,
        HumanBytes(store_bytes),
        HumanBytes(export_bytes),
        backup_under_load(directory, args.messages)?,
    ))
}

fn main() -> Result<()> {
    let args = Args::parse();
    if !args.bench {
        return Ok(());
    }
    let figures = measure(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?.path(), &args)?;
    print!("{figures}");
    if args.write {
        let manual = fs::read_to_string(MANUAL)?;
        let (start, end) =
            manual.find(MARKS[0]).zip(manual.find(MARKS[1])).context("the manual has no marks")?;
        fs::write(MANUAL, [&manual[..start], MARKS[0], &figures, &manual[end..]].concat())?;
    }
    Ok(())
}
