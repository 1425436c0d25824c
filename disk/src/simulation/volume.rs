//! The simulated disk behind the back-end seam.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use fastrand::Rng;

use super::device::Device;
use super::driver::SeededDriver;
use super::handle::{Link, SimulatedHandle};
use super::names::Node;
use super::pace::Pace;

use crate::backend::{Driver, Volume};
use crate::handle::Handle;
use crate::ring::ThreadPool;
use crate::sync::Mutex;
use crate::{Done, Request};

enum Timing {
    Seeded,
    Instant,
    Slow(Arc<Pace>, ThreadPool),
}

pub(crate) struct SimulatedVolume {
    link: Link,
    id: u64,
    timing: Timing,
}

impl SimulatedVolume {
    pub fn memory(pace: Option<Pace>) -> Self {
        let timing = pace.map_or(Timing::Instant, |pace| Timing::Slow(pace.into(), ThreadPool::default()));
        Self::new(Arc::new(Mutex::new(Device::new(Rng::with_seed(0), false))), timing)
    }

    pub(super) fn seeded(device: Arc<Mutex<Device>>) -> Self {
        Self::new(device, Timing::Seeded)
    }

    fn new(device: Arc<Mutex<Device>>, timing: Timing) -> Self {
        let mut locked = device.lock();
        let (boot, id) = (locked.boot, locked.next_id());
        drop(locked);
        Self { link: Link { device, boot }, id, timing }
    }

    fn pace(&self) -> Option<&Arc<Pace>> {
        if let Timing::Slow(pace, _) = &self.timing { Some(pace) } else { None }
    }
}

impl Volume for SimulatedVolume {
    fn lock(&self) -> io::Result<()> {
        let mut device = self.link.device.lock();
        device.alive(self.link.boot)?;
        if *device.holder.get_or_insert(self.id) == self.id {
            return Ok(());
        }
        Err(io::Error::new(ErrorKind::WouldBlock, "another process is using it"))
    }

    fn unlock(&self) {
        self.link.device.lock().holder.take_if(|holder| *holder == self.id);
    }

    fn total_bytes(&self) -> io::Result<u64> {
        self.link.inspect(Device::total_bytes)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        self.link.inspect(Device::free_bytes)
    }

    fn describe(&self) -> String {
        match self.timing {
            Timing::Seeded => "simulated disk",
            Timing::Instant => "memory",
            Timing::Slow(..) => "slow memory",
        }
        .into()
    }

    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        self.link.operate(|device| device.take_descriptor().and_then(|()| device.names.list(dir)))
    }

    fn create_dir(&self, dir: &str) -> io::Result<()> {
        self.link.operate(|device| match device.names.get(dir) {
            Some(Node::Directory) => Ok(()),
            Some(Node::File(_)) => Err(ErrorKind::AlreadyExists.into()),
            None => device.change_names(&[(dir, Some(Node::Directory))]),
        })
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        self.pace().inspect(|pace| pace.delay(0, true));
        self.link.operate(|device| device.sync_dir(dir))
    }

    fn open(&self, name: &str, create: bool) -> io::Result<Box<dyn Handle>> {
        let (id, file) = self.link.operate(|device| device.open(name, create))?;
        Ok(Box::new(SimulatedHandle { link: self.link.clone(), id, file, pace: self.pace().cloned() }))
    }

    fn file_len(&self, name: &str) -> io::Result<u64> {
        self.link.inspect(|device| Ok(device.len(device.names.file(name)?)))?
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.link.operate(|device| {
            let file = device.names.file(from)?;
            device.change_names(&[(from, None), (to, Some(Node::File(file)))])
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.link.operate(|device| device.names.file(name).and_then(|_| device.change_names(&[(name, None)])))
    }

    fn driver(&self, _depth: usize) -> io::Result<Box<dyn Driver>> {
        Ok(match &self.timing {
            Timing::Seeded => Box::new(SeededDriver::new(self.link.clone())),
            Timing::Instant => Box::new(VecDeque::<Done>::new()),
            Timing::Slow(_, pool) => pool.driver(),
        })
    }
}

impl Drop for SimulatedVolume {
    fn drop(&mut self) {
        self.unlock();
    }
}

/// A disk in memory has nothing to wait for, so its driver is only a queue of completions.
impl Driver for VecDeque<Done> {
    fn push(&mut self, token: u64, request: Request) {
        self.push_back(request.run(token));
    }

    fn reap(&mut self, _block: bool) -> Option<Done> {
        self.pop_front()
    }
}
