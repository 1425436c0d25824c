//! The driver for a disk in memory, where there is nothing to wait for.

use std::collections::VecDeque;

use crate::backend::Driver;
use crate::{Done, Request};

#[derive(Default)]
pub(crate) struct InlineDriver(VecDeque<Done>);

impl Driver for InlineDriver {
    fn push(&mut self, token: u64, request: Request) {
        self.0.push_back(request.run(token));
    }

    fn reap(&mut self, _block: bool) -> Option<Done> {
        self.0.pop_front()
    }
}
