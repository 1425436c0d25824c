//! When to send a heart-beat, and when to give up on a client's.

use std::time::Duration;

use tokio::time::Instant;

use super::error::{ProtocolError, Result, number};
use crate::socket::overslept;

const RECHECK_DELAY: Duration = Duration::from_millis(100);
const MIN_PERIOD_MILLIS: u32 = 100;

/// One direction's agreed period, and when it last carried anything.
pub struct Direction {
    /// Zero means that there are no heart-beats.
    pub period_millis: u32,
    pub last: Instant,
}

impl Direction {
    /// The time that is `share` of a period after the last traffic.
    fn after(&self, share: f32) -> Option<Instant> {
        (self.period_millis > 0)
            .then(|| self.last + Duration::from_millis(self.period_millis.into()).mul_f32(share))
    }
}

pub struct Heartbeat {
    /// When to look at the socket a last time, once the deadline has passed.
    recheck: Option<Instant>,
    pub incoming: Direction,
    pub outgoing: Direction,
}

impl Heartbeat {
    /// Agrees to what the client's `heart-beat` header asks, within reason.
    pub fn agree(header: Option<&str>) -> Result<Self> {
        let header = header.unwrap_or("0,0");
        let (sends, wants) = header
            .split_once(',')
            .ok_or_else(|| ProtocolError::bad_value("heart-beat", "two numbers", header))?;
        let direction = |text| {
            let period = |millis: u32| if millis == 0 { 0 } else { millis.max(MIN_PERIOD_MILLIS) };
            number("heart-beat", text)
                .map(|millis| Direction { period_millis: period(millis), last: Instant::now() })
        };
        Ok(Self { recheck: None, incoming: direction(sends)?, outgoing: direction(wants)? })
    }

    /// Half a period early, since some clients allow no lateness.
    pub fn next_beat(&self) -> Option<Instant> {
        self.outgoing.after(0.5)
    }

    /// Says when to check again, or fails if the client has been silent for two periods.
    ///
    /// After the process has been paused, timers fire before the runtime has polled the sockets. So a passed
    /// deadline counts only if nothing has arrived a moment later.
    pub fn check(&mut self, now: Instant) -> Result<Option<Instant>> {
        let deadline = self.incoming.after(2.0);
        if deadline.is_none_or(|deadline| now < deadline) {
            self.recheck = None;
            return Ok(deadline);
        }
        match self.recheck.filter(|due| !overslept(*due, now)) {
            Some(due) if due <= now => Err(ProtocolError::Other("the client's heart-beats have stopped")),
            pending => Ok(Some(*self.recheck.insert(pending.unwrap_or(now + RECHECK_DELAY)))),
        }
    }
}
