//! An open file on the simulated disk.

use std::io;
use std::sync::Arc;

use super::device::{Device, Write};
use super::{names::FileId, pace::Pace};
use crate::BLOCK_BYTES;
use crate::handle::{Handle, Stat};
use crate::sync::Mutex;

/// One process's way to a device. It dies with the boot in which it was made.
#[derive(Clone)]
pub(super) struct Link {
    pub device: Arc<Mutex<Device>>,
    pub boot: u64,
}

impl Link {
    pub fn operate<T>(&self, run: impl FnOnce(&mut Device) -> io::Result<T>) -> io::Result<T> {
        self.device.lock().operate(self.boot, run)
    }

    /// Looks at the device, without counting as an operation.
    pub fn inspect<T>(&self, look: impl FnOnce(&Device) -> T) -> io::Result<T> {
        let device = self.device.lock();
        device.alive(self.boot).map(|()| look(&device))
    }
}

pub(super) struct SimulatedHandle {
    pub link: Link,
    pub file: FileId,
    pub id: u64,
    pub pace: Option<Arc<Pace>>,
}

impl Handle for SimulatedHandle {
    fn read(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        assert_aligned(into, offset);
        self.link.operate(|device| device.read(self.file, into, offset))
    }

    fn write(&self, from: &[u8], offset: u64, sync: bool) -> io::Result<usize> {
        assert_aligned(from, offset);
        self.pace.as_ref().inspect(|pace| pace.delay(from.len(), sync));
        let mut device = self.link.device.lock();
        let write = Write { id: device.next_id(), file: self.file, offset, sync };
        device.write(self.link.boot, write, from)
    }

    fn sync(&self) -> io::Result<()> {
        self.pace.as_ref().inspect(|pace| pace.delay(0, true));
        self.link.operate(|device| device.sync(self.file, &device.cover()))
    }

    fn grow(&self, _from: u64, to: u64) -> io::Result<()> {
        self.shrink(to)
    }

    fn shrink(&self, len: u64) -> io::Result<()> {
        self.link.operate(|device| device.set_len(self.file, len))
    }

    fn stat(&self) -> io::Result<Stat> {
        self.link.inspect(|device| Stat {
            len: device.len(self.file),
            linked: device.names.files().any(|file| file == self.file),
        })
    }
}

impl Drop for SimulatedHandle {
    fn drop(&mut self) {
        self.link.device.lock().close(self.id);
    }
}

/// Direct I/O on a real disk would fail with EINVAL.
pub(super) fn assert_aligned(memory: &[u8], offset: u64) {
    let (address, bytes) = (memory.as_ptr().addr(), memory.len());
    assert!(
        (address | bytes | offset as usize).is_multiple_of(BLOCK_BYTES),
        "unaligned I/O: {bytes} bytes at offset {offset}, from address {address:#x}"
    );
}
