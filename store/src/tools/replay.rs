use std::ops::RangeBounds;
use std::time::SystemTime;

use crate::deliver::Reader;
use crate::state::Selection;
use crate::{Destination, Invalid, Result};

impl Destination {
    /// Sends to `target` a copy of each consumed message that this destination has
    /// [retained](crate::Policy::retain_for), and whose [timestamp](crate::Message::timestamp) is in `sent`.
    /// Returns how many that was. They go in the order that they first arrived, and stay retained.
    ///
    /// It blocks, and works in small transactions, so after a failure the first few have been sent. A damaged
    /// message is reported, and left out.
    pub fn replay(&self, sent: impl RangeBounds<SystemTime>, target: &Destination) -> Result<u64> {
        if !self.policy()?.retains() {
            return Err(Invalid::NothingRetained.into());
        }
        let (core, mut count) = (self.store.core(), 0);
        let mut reader = Reader::new(core, self.id, Selection::Consumed);
        while let Some(batch) = reader.next_batch(core)? {
            let mut transaction = self.store.transaction();
            for (message, _) in
                batch.iter().flat_map(|loaded| loaded.messages(core)).flatten().map(|stored| stored.decode())
            {
                if sent.contains(&message.timestamp()) {
                    // With its key, an old value would replace the current one.
                    let copy = message.arrived().with_extras(|extras| extras.last_value_key = None);
                    transaction.send(target, copy)?;
                    count += 1;
                }
            }
            transaction.commit().wait()?;
        }
        Ok(count)
    }
}
