//! Reads when messages were sent, without reading their bodies.

use stowlog_journal::{Location, Record};

use crate::Result;
use crate::engine::{Core, Inner, Reading};
use crate::state::{OP_BYTES, Op, Place};
use crate::types::id::LaneId;

/// The envelope's priority, persistence and timestamp end within this much of a record.
const PREFIX_BYTES: u32 = OP_BYTES as u32 + 16;

#[derive(Default)]
pub(super) struct Peek(Reading);

impl Peek {
    pub fn add(&mut self, core: &Core, inner: &mut Inner, lane: LaneId, place: Place) {
        let location = Location { bytes: place.location.bytes.min(PREFIX_BYTES), ..place.location };
        self.0.add_under_lock(core, inner, lane, Place { location, ..place });
    }

    /// One for each message that was added, or `None` where another record is in its place.
    pub fn timestamps_ms(self, core: &Core) -> Result<Vec<Option<u64>>> {
        let timestamp = |lane, place: Place, bytes: &[u8]| {
            let (key, value) = Record::peek(bytes)?;
            let Op::Append { id, .. } = postcard::from_bytes(key).ok()? else { return None };
            let (_, _, timestamp_ms): (u8, bool, u64) = postcard::from_bytes(value).ok()?;
            (id == place.id(lane)).then_some(timestamp_ms)
        };
        Ok(self
            .0
            .records(core)?
            .into_iter()
            .map(|(lane, place, bytes)| timestamp(lane, place, &bytes?))
            .collect())
    }
}
