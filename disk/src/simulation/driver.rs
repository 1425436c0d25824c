//! The driver whose requests take effect, and complete, in seeded order.

use std::io;

use bytes::Bytes;

use super::content::ChangeId;
use super::device::{Device, Write};
use super::volume::{Link, SimulatedHandle, assert_aligned};
use crate::backend::Driver;
use crate::{Done, Request};

struct Flight {
    token: u64,
    request: Request,
    id: ChangeId,
    transferred: usize,
    /// Set once the request has taken effect.
    outcome: Option<io::Result<()>>,
}

pub(super) struct SeededDriver {
    link: Link,
    flights: Vec<Flight>,
}

impl SeededDriver {
    pub fn new(link: Link) -> Self {
        Self { link, flights: Vec::new() }
    }

    /// Moves one flight one stage on, and returns it if that was its completion.
    fn stir(&mut self) -> Option<Flight> {
        let mut device = self.link.device.lock();
        let index = device.rng.usize(..self.flights.len());
        if self.flights[index].outcome.is_none() {
            self.flights[index].attempt(&mut device);
            return None;
        }
        device.airborne.remove(&self.flights[index].id);
        Some(self.flights.swap_remove(index))
    }
}

impl Flight {
    fn attempt(&mut self, device: &mut Device) {
        let handle = self.request.file().handle::<SimulatedHandle>();
        let (boot, file, done) = (handle.link.boot, handle.file, self.transferred);
        let (direction, offset, bytes) = self.request.transfer();
        let offset = offset + done as u64;
        let attempt = match &mut self.request {
            Request::Write { data, sync, .. } => {
                device.airborne.entry(self.id).and_modify(|(_, rest)| *rest = Bytes::new());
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
                    device.airborne.insert(id, (Write { id, file: handle.file, offset, sync }, data.clone()));
                }
            }
        }
        self.flights.push(Flight { token, request, id, transferred: 0, outcome: None });
    }

    fn start(&mut self) {
        let mut device = self.link.device.lock();
        while let Some(index) = device.rng.choice(0..self.flights.len())
            && self.flights[index].outcome.is_none()
            && device.rng.bool()
        {
            self.flights[index].attempt(&mut device);
        }
    }

    fn reap(&mut self, block: bool) -> Option<Done> {
        loop {
            match self.stir() {
                Some(Flight { token, request, outcome, .. }) => return Some(request.finish(token, outcome?)),
                None if block => {}
                None => return None,
            }
        }
    }
}
