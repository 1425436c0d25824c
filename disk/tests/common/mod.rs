//! Files and blocks for the tests.

use std::io;

use stowlog_disk::{BLOCK_BYTES, Buffer, Disk, File, Request};

pub const BLOCK: u64 = BLOCK_BYTES as u64;

/// A durable file of `blocks` blocks of zeros, in the root directory.
pub fn new_file(disk: &Disk, name: &str, blocks: u64) -> File {
    let file = disk.create(name).unwrap();
    file.allocate(blocks * BLOCK).unwrap();
    file.sync().unwrap();
    disk.sync_dir("").unwrap();
    file
}

/// A request to fill one block with `byte`.
pub fn write(file: &File, block: u64, byte: u8, sync: bool) -> Request {
    Request::Write { file: file.clone(), offset: block * BLOCK, data: filled(1, byte).freeze(), sync }
}

pub fn filled(blocks: usize, byte: u8) -> Buffer {
    let mut buffer = Buffer::zeroed(blocks * BLOCK_BYTES);
    buffer.fill(byte);
    buffer
}

/// For each block of a file, the byte that fills it, or `None` if it is mixed.
pub fn contents(disk: &Disk, name: &str) -> io::Result<Vec<Option<u8>>> {
    let file = disk.open_file(name)?;
    let mut all = Buffer::zeroed(file.len() as usize);
    file.read_at(&mut all, 0)?;
    Ok(all
        .chunks(BLOCK_BYTES)
        .map(|block| (block[1..] == block[..BLOCK_BYTES - 1]).then_some(block[0]))
        .collect())
}
