//! The calls that the standard library lacks, or has in another form on Windows.

use std::fs::{DirBuilder, File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, FallocateFlags, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};

use super::Stamp;

const STAT_BLOCK_BYTES: u64 = 512;

/// Options for a file that only its owner can read.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

pub fn create_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)
}

pub fn open_directory(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?.into())
}

pub fn read_at(file: &File, into: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(into, offset)
}

pub fn write_at(file: &File, from: &[u8], offset: u64) -> io::Result<usize> {
    file.write_at(from, offset)
}

/// Grows a file and reserves its space. Returns false, and changes nothing, if that cannot be done here.
pub fn allocate(file: &File, from: u64, to: u64) -> io::Result<bool> {
    // On macOS this call adds `to` bytes after the space that the file has, which is right only for an empty one.
    if cfg!(target_vendor = "apple") && from > 0 {
        return Ok(false);
    }
    match retry_on_intr(|| rustix::fs::fallocate(file, FallocateFlags::empty(), from, to - from)) {
        Err(errno) if [Errno::OPNOTSUPP, Errno::NOTSUP, Errno::NOSYS].contains(&errno) => Ok(false),
        outcome => Ok(outcome.map(|()| true)?),
    }
}

pub fn has_holes(metadata: &Metadata) -> bool {
    // On macOS, allocating adds space after the end of a file, and so cannot fill a hole.
    cfg!(not(target_vendor = "apple")) && metadata.blocks() * STAT_BLOCK_BYTES < metadata.len()
}

pub fn is_linked(metadata: &Metadata) -> bool {
    metadata.nlink() > 0
}

pub fn free_bytes(directory: &Path) -> io::Result<u64> {
    let stat = rustix::fs::statvfs(directory)?;
    Ok(stat.f_bavail.saturating_mul(stat.f_frsize))
}

/// Whether the process or the system has run out of file descriptors.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

pub fn is_same_file(file: &File, stamp: &Stamp) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.ino() == stamp.id)
}

/// The attributes of the file at `path`, which is in `directory`.
pub fn stamp(directory: &File, path: &Path) -> io::Result<Stamp> {
    let name = path.file_name().unwrap_or_default();
    // Only this call makes a network file system ask its server.
    #[cfg(target_os = "linux")]
    match rustix::fs::statx(directory, name, AtFlags::STATX_FORCE_SYNC, rustix::fs::StatxFlags::BASIC_STATS) {
        Err(Errno::NOSYS) => {}
        Err(errno) => return Err(errno.into()),
        Ok(stat) if stat.stx_nlink == 0 => return Err(io::ErrorKind::NotFound.into()),
        Ok(stat) => {
            let modified = i128::from(stat.stx_mtime.tv_sec) << 32 | i128::from(stat.stx_mtime.tv_nsec);
            return Ok(Stamp { id: stat.stx_ino, len: stat.stx_size, modified });
        }
    }
    let stat = rustix::fs::statat(directory, name, AtFlags::empty())?;
    let modified = i128::from(stat.st_mtime) << 32 | i128::from(stat.st_mtime_nsec);
    Ok(Stamp { id: stat.st_ino, len: stat.st_size.cast_unsigned(), modified })
}
