//! One suite, run on every back end and every fallback.

mod common;

use std::io::ErrorKind;
use std::thread;
use std::time::Duration;

use common::{BLOCK, contents, filled, new_file, write};
use stowlog_disk::{BLOCK_BYTES, Buffer, Disk, DiskOptions, Faults, IoMode, Request, Simulation};

const SUITE: [fn(&Disk); 7] = [
    what_is_written_is_read,
    the_end_of_a_file_is_an_error,
    names_can_be_listed_renamed_and_removed,
    a_ring_completes_each_request_once,
    a_ring_moves_between_threads,
    dropping_a_ring_finishes_its_writes,
    a_quota_acts_as_a_full_disk,
];

fn what_is_written_is_read(disk: &Disk) {
    let file = new_file(disk, "file", 4);
    file.write_at(&filled(2, 7), BLOCK, true).unwrap();
    file.write_at(&filled(1, 9), 2 * BLOCK, false).unwrap();
    assert_eq!(contents(disk, "file").unwrap(), [0, 7, 9, 0].map(Some));

    file.allocate(BLOCK).unwrap();
    assert_eq!(file.len(), 4 * BLOCK);
    file.truncate(2 * BLOCK).unwrap();
    file.allocate(3 * BLOCK).unwrap();
    assert_eq!(contents(disk, "file").unwrap(), [0, 7, 0].map(Some));
    assert!(disk.create("file").unwrap().is_empty());
}

fn the_end_of_a_file_is_an_error(disk: &Disk) {
    let file = new_file(disk, "short", 2);
    file.truncate(BLOCK + 100).unwrap();
    let error = file.read_at(&mut filled(2, 0), 0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
    assert!(error.to_string().contains(disk.path("short").to_str().unwrap()), "{error}");

    let mut ring = disk.ring(1).unwrap();
    ring.push(1, write(&file, 2, 1, false));
    assert_eq!(ring.wait().unwrap().result.unwrap_err().kind(), ErrorKind::InvalidInput);
    // The first handle does not know of this, so its read meets the end in the back end.
    disk.open_file("short").unwrap().truncate(0).unwrap();
    ring.push(2, Request::Read { file, offset: 0, buffer: filled(1, 0) });
    assert_eq!(ring.wait().unwrap().result.unwrap_err().kind(), ErrorKind::UnexpectedEof);
}

fn names_can_be_listed_renamed_and_removed(disk: &Disk) {
    assert_eq!(disk.create("dir/b").unwrap_err().kind(), ErrorKind::NotFound);
    disk.create_dir("dir").unwrap();
    disk.create_dir("dir").unwrap();
    let file = new_file(disk, "dir/b", 2);
    new_file(disk, "dir/a", 1);
    assert_eq!(disk.list("").unwrap(), ["dir"]);
    assert_eq!(disk.list("dir").unwrap(), ["a", "b"]);

    disk.rename("dir/b", "dir/a").unwrap();
    assert_eq!(disk.file_len("dir/a").unwrap(), 2 * BLOCK);
    assert_eq!(disk.open_file("dir/b").unwrap_err().kind(), ErrorKind::NotFound);
    // Windows may list a removed file for as long as it is open.
    let file = cfg!(unix).then_some(file);
    disk.remove("dir/a").unwrap();
    disk.sync_dir("dir").unwrap();
    assert!(disk.list("dir").unwrap().is_empty());
    assert_eq!(disk.remove("dir/a").unwrap_err().kind(), ErrorKind::NotFound);
    file.inspect(|file| file.read_at(&mut filled(2, 0), 0).unwrap());
}

fn a_ring_completes_each_request_once(disk: &Disk) {
    let file = new_file(disk, "file", 64);
    let mut ring = disk.ring(5).unwrap();
    let mut tokens = Vec::new();
    for block in 0..64 {
        if ring.room() == 0 {
            tokens.push(ring.wait().map(|done| done.result.map(|_| done.token)).unwrap().unwrap());
        }
        ring.push(block, write(&file, block, block as u8, block % 8 == 0));
    }
    while ring.in_flight() > 0 {
        tokens.extend(ring.poll().map(|done| done.result.map(|_| done.token).unwrap()));
        thread::yield_now();
    }
    tokens.sort_unstable();
    assert_eq!(tokens, Vec::from_iter(0..64));

    ring.push(0, Request::Read { file, offset: 0, buffer: Buffer::zeroed(64 * BLOCK_BYTES) });
    let read = ring.wait().unwrap().result.unwrap().unwrap();
    assert!(read.chunks(BLOCK_BYTES).zip(0..).all(|(block, byte)| *block == [byte; BLOCK_BYTES]));
    assert!(ring.wait().is_none());
}

fn a_ring_moves_between_threads(disk: &Disk) {
    let file = new_file(disk, "file", 2);
    let mut ring = disk.ring(2).unwrap();
    ring.push(0, write(&file, 0, 1, true));
    ring.start();
    let other = thread::spawn(move || {
        ring.push(1, write(&file, 1, 2, true));
        ring.wait().unwrap().result.unwrap();
        ring.wait().unwrap().result.unwrap();
    });
    other.join().unwrap();
    assert_eq!(contents(disk, "file").unwrap(), [1, 2].map(Some));
}

fn dropping_a_ring_finishes_its_writes(disk: &Disk) {
    let file = new_file(disk, "file", 32);
    let mut ring = disk.ring(32).unwrap();
    (0..16).for_each(|block| ring.push(block, write(&file, block, 5, true)));
    ring.start();
    (16..32).for_each(|block| ring.push(block, write(&file, block, 5, false)));
    drop((file, ring));
    assert_eq!(contents(disk, "file").unwrap(), [Some(5); 32]);
}

fn a_quota_acts_as_a_full_disk(disk: &Disk) {
    disk.create_dir("dir").unwrap();
    let old = new_file(disk, "dir/old", 3);
    disk.set_quota(5 * BLOCK).unwrap();
    let file = new_file(disk, "new", 1);
    assert_eq!(file.allocate(3 * BLOCK).unwrap_err().kind(), ErrorKind::StorageFull);
    assert_eq!([file.len(), disk.file_len("new").unwrap(), disk.available_bytes().unwrap()], [BLOCK; 3]);

    // Windows may refuse to replace a file that is open.
    let old = cfg!(unix).then_some(old);
    disk.rename("new", "dir/old").unwrap();
    old.inspect(|old| old.truncate(0).unwrap());
    assert_eq!(disk.used_bytes().unwrap(), BLOCK);
    file.allocate(5 * BLOCK).unwrap();
    assert_eq!(disk.available_bytes().unwrap(), 0);
    disk.remove("dir/old").unwrap();
    assert_eq!(disk.used_bytes().unwrap(), 0);
}

/// Runs the suite in real directories, and returns how the first one described itself.
fn on_files(io: IoMode) -> String {
    let descriptions = SUITE.map(|test| {
        let dir = tempfile::tempdir().unwrap();
        let disk = Disk::open(dir.path(), DiskOptions { io, read_only: false }).unwrap();
        test(&disk);
        disk.describe()
    });
    descriptions[0].clone()
}

#[test]
fn by_default() {
    on_files(IoMode::Auto);
}

#[test]
fn on_threads() {
    assert!(on_files(IoMode::Threads).starts_with("thread pool"));
}

#[test]
fn on_the_portable_back_end() {
    assert_eq!(on_files(IoMode::Portable), "thread pool, buffered I/O");
}

#[test]
fn in_memory() {
    for test in SUITE {
        test(&Disk::memory());
        test(&Disk::slow_memory(Duration::from_micros(100), 1 << 30));
    }
}

#[test]
fn simulated_with_short_transfers() {
    for seed in 0..20 {
        for test in SUITE {
            let machine = Simulation::new(seed);
            machine.set_faults(Faults { short_transfer: 0.5, ..Faults::default() });
            test(&machine.disk());
        }
    }
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod in_a_sandbox {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    use super::*;

    /// Runs `test` on a thread of its own, on which one system call fails as it does in a sandbox.
    fn refusing(call: i64, rules: Vec<SeccompRule>, errno: i32, test: fn()) {
        let (refuse, arch) = (SeccompAction::Errno(errno as u32), std::env::consts::ARCH.try_into().unwrap());
        let filter = SeccompFilter::new([(call, rules)].into(), SeccompAction::Allow, refuse, arch).unwrap();
        let sandboxed = thread::spawn(move || {
            seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
            test();
        });
        sandboxed.join().unwrap();
    }

    #[test]
    fn with_io_uring_refused() {
        for (call, errno) in
            [(libc::SYS_io_uring_setup, libc::EPERM), (libc::SYS_io_uring_enter, libc::ENOSYS)]
        {
            refusing(call, Vec::new(), errno, || {
                assert!(on_files(IoMode::Auto).starts_with("thread pool"));
                let options = DiskOptions { io: IoMode::Uring, read_only: true };
                let error = Disk::open(tempfile::tempdir().unwrap().path(), options).unwrap_err();
                assert!(error.to_string().contains("io_uring is refused"), "{error}");
            });
        }
    }

    #[test]
    fn with_direct_io_refused() {
        let set_flags =
            SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, libc::F_SETFL as u64);
        let rule = SeccompRule::new(vec![set_flags.unwrap()]).unwrap();
        refusing(libc::SYS_fcntl, vec![rule], libc::EINVAL, || {
            assert!(on_files(IoMode::Auto).ends_with("buffered I/O"));
        });
    }

    #[test]
    fn without_fallocate() {
        refusing(libc::SYS_fallocate, Vec::new(), libc::EOPNOTSUPP, || drop(on_files(IoMode::Auto)));
    }

    #[test]
    fn an_exhausted_file_system_quota_is_a_full_disk() {
        refusing(libc::SYS_fallocate, Vec::new(), libc::EDQUOT, || {
            let dir = tempfile::tempdir().unwrap();
            let file = Disk::open(dir.path(), DiskOptions::default()).unwrap().create("file").unwrap();
            assert_eq!(file.allocate(BLOCK).unwrap_err().kind(), ErrorKind::StorageFull);
            assert!(file.is_empty());
        });
    }

    #[test]
    fn without_synced_writes() {
        refusing(libc::SYS_pwritev2, Vec::new(), libc::EOPNOTSUPP, || drop(on_files(IoMode::Auto)));
    }

    #[test]
    fn where_the_sync_after_a_write_fails() {
        refusing(libc::SYS_fdatasync, Vec::new(), libc::EIO, || {
            let dir = tempfile::tempdir().unwrap();
            let disk =
                Disk::open(dir.path(), DiskOptions { io: IoMode::Portable, read_only: false }).unwrap();
            let (file, mut ring) = (disk.create("file").unwrap(), disk.ring(1).unwrap());
            file.allocate(BLOCK).unwrap();
            file.write_at(&filled(1, 1), 0, false).unwrap();
            ring.push(0, write(&file, 0, 1, true));
            assert!(ring.wait().unwrap().result.is_err());
        });
    }

    #[test]
    fn a_directory_that_cannot_be_locked_is_refused() {
        refusing(libc::SYS_flock, Vec::new(), libc::ENOLCK, || {
            let dir = tempfile::tempdir().unwrap();
            let error = Disk::open(dir.path(), DiskOptions::default()).unwrap().lock().unwrap_err();
            assert!(error.to_string().contains("no working locks"), "{error}");
        });
    }
}
