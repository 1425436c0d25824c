//! The journal with large batches beside the bare disk, in one run: `cargo bench -p stowlog-journal [-- DIRECTORY]`.

use std::error::Error;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use stowlog_disk::{Buffer, Disk, DiskOptions, Request, Runtime};
use stowlog_journal::{Config, Journal};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TIME: Duration = Duration::from_secs(2);
const MIB: usize = 1 << 20;
const RAW_FILE_BYTES: u64 = 1 << 30;
const RAW_WRITES_IN_FLIGHT: usize = 6;
const BATCH_BYTES: usize = 256 << 10;
/// As the store does under this load.
const CHECKPOINT_BYTES: u64 = 128 << 20;

fn main() -> Result<()> {
    let parent = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or("/var/tmp".into());
    // Deleting files keeps the disk busy, so that is left to the end.
    let scratch = tempfile::tempdir_in(parent)?;
    for reuses in [true, false] {
        let raw = raw(&scratch.path().join(format!("raw-{reuses}")), reuses)?;
        let journal = journal(&scratch.path().join(format!("journal-{reuses}")), reuses)?;
        let (space, share) = (if reuses { "reused" } else { "new" }, 100.0 * journal / raw);
        println!("{space} space: disk {raw:.2} GB/s, journal {journal:.2} GB/s, {share:.0}%");
    }
    Ok(())
}

/// Synced writes of 1 MiB, over a file that was written before or into one that was only allocated.
fn raw(directory: &Path, reuses: bool) -> Result<f64> {
    let disk = Disk::open(directory, DiskOptions::default())?;
    let (file, mut ring) = (disk.create("raw")?, disk.ring(RAW_WRITES_IN_FLIGHT)?);
    let length = if reuses { RAW_FILE_BYTES } else { 4 * RAW_FILE_BYTES };
    file.allocate(length)?;
    let mut slab = Buffer::zeroed(2 * MIB);
    slab.fill(7);
    let data = slab.split_to(MIB).freeze();
    let mut write = |most_bytes: u64| -> Result<f64> {
        let (started, mut bytes) = (Instant::now(), 0);
        while bytes < most_bytes && started.elapsed() < TIME {
            if ring.room() == 0 {
                ring.wait().expect("the ring is full").result?;
            }
            ring.push(
                0,
                Request::Write { file: file.clone(), offset: bytes % length, data: data.clone(), sync: true },
            );
            bytes += MIB as u64;
        }
        std::iter::from_fn(|| ring.wait()).try_for_each(|done| done.result.map(drop))?;
        Ok(bytes as f64 / started.elapsed().as_secs_f64() / 1e9)
    };
    let first = write(length)?;
    if reuses { write(u64::MAX) } else { Ok(first) }
}

/// Checksums and appends batches from one thread, while another checkpoints and perhaps frees what is passed.
fn journal(directory: &Path, reuses: bool) -> Result<f64> {
    let (disk, runtime) = (Disk::open(directory, DiskOptions::default())?, Runtime::system());
    let config = Config { slab_bytes: 4 * MIB, window_bytes: 16 * MIB, ..Config::default() };
    let journal = Journal::open(disk, runtime.clone(), config, |_, _| {})?;
    let (value, (due, checkpoints)) = (vec![7; BATCH_BYTES], mpsc::channel());
    let journal = &journal;
    thread::scope(|scope| {
        scope.spawn(move || {
            for () in checkpoints {
                let passed = journal.cut().and_then(|at| journal.checkpoint(at, &[])).expect("a checkpoint");
                passed.into_iter().filter(|_| reuses).for_each(|number| journal.pool().retire(number));
            }
        });
        let append = move |most_bytes: u64| -> Result<f64> {
            let (started, mut bytes) = (Instant::now(), 0);
            while bytes < most_bytes && started.elapsed() < TIME {
                drop(journal.append(&[(b"key", &value)])?);
                bytes += BATCH_BYTES as u64;
                if bytes.is_multiple_of(CHECKPOINT_BYTES) {
                    due.send(())?;
                }
            }
            journal.cut()?;
            Ok(bytes as f64 / started.elapsed().as_secs_f64() / 1e9)
        };
        // Like the bare file, segments that are to be reused are written once before the clock starts.
        let first = append(if reuses { RAW_FILE_BYTES } else { 4 * RAW_FILE_BYTES })?;
        if reuses { append(u64::MAX) } else { Ok(first) }
    })
}
