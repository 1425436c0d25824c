//! The driver whose requests take effect, and complete, in seeded order.

use std::io;

use bytes::Bytes;

use super::content::ChangeId;
use super::device::{Device, Write};
use super::handle::{Link, SimulatedHandle, assert_aligned};
use crate::backend::Driver;
use crate::{Done, Request};

struct Operation {
    token: u64,
    request: Request,
    id: ChangeId,
    transferred: usize,
    /// Set once the request has taken effect.
    outcome: Option<io::Result<()>>,
}

pub(super) struct SeededDriver {
    link: Link,
    operations: Vec<Operation>,
}

impl SeededDriver {
    pub fn new(link: Link) -> Self {
        Self { link, operations: Vec::new() }
    }

    /// Moves one operation one stage on, and returns it if that was its completion.
    fn advance_one(&mut self) -> Option<Operation> {
        let mut device = self.link.device.lock();
        let index = device.rng.usize(..self.operations.len());
        if self.operations[index].outcome.is_none() {
            self.operations[index].attempt(&mut device);
            return None;
        }
        device.in_flight.remove(&self.operations[index].id);
        Some(self.operations.swap_remove(index))
    }
}

impl Operation {
    fn attempt(&mut self, device: &mut Device) {
        let handle = self.request.file().handle::<SimulatedHandle>();
        let (boot, file, done) = (handle.link.boot, handle.file, self.transferred);
        let (direction, offset, bytes) = self.request.transfer();
        let offset = offset + done as u64;
        let attempt = match &mut self.request {
            Request::Write { data, sync, .. } => {
                device.in_flight.entry(self.id).and_modify(|(_, rest)| *rest = Bytes::new());
                device.write(boot, Write { id: self.id, file, offset, sync: *sync }, &data[done..])
            }
            Request::Read { buffer, .. } => {
                device.operate(boot, |device| device.read(file, &mut buffer[done..], offset))
            }
        };
        match direction.progress(attempt) {
            Ok(more) if done + more < bytes => self.transferred += more,
            result => self.outcome = Some(result.map(drop)),
        }
    }
}

impl Driver for SeededDriver {
    fn push(&mut self, token: u64, request: Request) {
        let handle = request.file().handle::<SimulatedHandle>();
        let mut device = self.link.device.lock();
        let id = device.next_id();
        match &request {
            Request::Read { offset, buffer, .. } => assert_aligned(buffer, *offset),
            &Request::Write { offset, ref data, sync, .. } => {
                assert_aligned(data, offset);
                if device.alive(handle.link.boot).is_ok() {
                    device
                        .in_flight
                        .insert(id, (Write { id, file: handle.file, offset, sync }, data.clone()));
                }
            }
        }
        self.operations.push(Operation { token, request, id, transferred: 0, outcome: None });
    }

    fn start(&mut self) {
        let mut device = self.link.device.lock();
        while let Some(index) = device.rng.choice(0..self.operations.len())
            && self.operations[index].outcome.is_none()
            && device.rng.bool()
        {
            self.operations[index].attempt(&mut device);
        }
    }

    fn reap(&mut self, block: bool) -> Option<Done> {
        loop {
            match self.advance_one() {
                Some(Operation { token, request, outcome, .. }) => {
                    return Some(request.finish(token, outcome?));
                }
                None if block => {}
                None => return None,
            }
        }
    }
}
