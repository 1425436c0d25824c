//! The calls that the standard library lacks, or has in another form on Unix.
#![allow(unsafe_code)]

use std::fs::{self, File, Metadata, OpenOptions};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::{io, ptr};

use windows_sys::Win32::Foundation::{ERROR_NO_SYSTEM_RESOURCES, ERROR_TOO_MANY_OPEN_FILES};
use windows_sys::Win32::Storage::FileSystem::{FILE_FLAG_BACKUP_SEMANTICS, GetDiskFreeSpaceExW};

use super::Stamp;

/// Files inherit the access control list of their directory.
pub fn private_file() -> OpenOptions {
    OpenOptions::new()
}

pub fn create_private_directory(path: &Path) -> io::Result<()> {
    fs::create_dir(path)
}

/// `FlushFileBuffers` needs the right to write, which a reader may not have and does not need.
pub fn open_directory(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    let open =
        |write| File::options().read(true).write(write).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path);
    open(true).or_else(|_| open(false))
}

pub fn read_at(file: &File, into: &mut [u8], offset: u64) -> io::Result<usize> {
    file.seek_read(into, offset)
}

pub fn write_at(file: &File, from: &[u8], offset: u64) -> io::Result<usize> {
    file.seek_write(from, offset)
}

/// Setting the end of a file reserves its clusters, unless the file is sparse or compressed.
pub fn allocate(file: &File, _from: u64, to: u64) -> io::Result<bool> {
    file.set_len(to).map(|()| true)
}

pub fn has_holes(_: &Metadata) -> bool {
    false
}

/// Stable Rust does not give the number of links here. The engine resizes no file that it has removed.
pub fn is_linked(_: &Metadata) -> bool {
    true
}

pub fn free_bytes(directory: &Path) -> io::Result<u64> {
    // A network path must end in a backslash.
    let path: Vec<u16> = directory.join("").as_os_str().encode_wide().chain([0]).collect();
    let mut free = 0;
    // SAFETY: the path ends in a zero, `free` outlives the call, and the other two results may be null.
    match unsafe { GetDiskFreeSpaceExW(path.as_ptr(), &raw mut free, ptr::null_mut(), ptr::null_mut()) } {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(free),
    }
}

/// Whether the process or the system has run out of handles.
pub fn is_shortage(error: &io::Error) -> bool {
    let code = error.raw_os_error().map(i32::cast_unsigned);
    matches!(code, Some(ERROR_TOO_MANY_OPEN_FILES | ERROR_NO_SYSTEM_RESOURCES))
}

/// A file's length tells it from its replacement here, since a lock file gets a random one.
pub fn is_same_file(file: &File, stamp: &Stamp) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.len() == stamp.len)
}

pub fn stamp(_directory: &File, path: &Path) -> io::Result<Stamp> {
    let metadata = fs::metadata(path)?;
    Ok(Stamp { id: 0, len: metadata.len(), modified: metadata.last_write_time().into() })
}
